find_package(HDF5 REQUIRED COMPONENTS C)

kassay_test(golden kassay_golden)
kassay_pytest(golden)

add_executable(golden_consumer ${PROJECT_SOURCE_DIR}/examples/golden/consumer.c)
target_link_libraries(golden_consumer PRIVATE HDF5::HDF5 m)
kassay_add_plugin(golden_faulty PLATFORM host SOURCES faulty_plugin.c)
target_link_libraries(golden_faulty PRIVATE m)

add_library(no_locks MODULE no_locks.c)
set_target_properties(no_locks PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR} C_VISIBILITY_PRESET default)
