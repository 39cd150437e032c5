kassay_test(gate kassay_compare)
kassay_pytest(gate slow)
kassay_add_plugin(gate_kernels PLATFORM host SOURCES plugin/kernels.cpp)
