kassay_test(device kassay_device ${CMAKE_DL_LIBS})
add_dependencies(test_device kassay_modules)

# The probes run on every device that is present. Only the emulator is given the kernels that misbehave.
foreach(platform IN LISTS KASSAY_PLATFORMS)
  string(REPLACE ":" "_" flavour ${platform})
  set(sources probes.cu)
  if(platform MATCHES "^emu:")
    list(APPEND sources misbehaving.cu)
  endif()
  kassay_add_plugin(device_probes_${flavour} PLATFORM ${platform} SELF_REGISTERING SOURCES ${sources})
  set_target_properties(device_probes_${flavour} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${KASSAY_MODULE_DIR}-tests)
  add_dependencies(test_device device_probes_${flavour})
endforeach()

if("hip" IN_LIST KASSAY_PLATFORMS AND "gfx942" IN_LIST CMAKE_HIP_ARCHITECTURES)
  foreach(plugin IN ITEMS device_probes_hip kassay_kernels_hip)
    add_test(NAME gfx942_code_of_${plugin} COMMAND_EXPAND_LISTS
             COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check-gfx942-code ${CMAKE_HIP_COMPILER} $<TARGET_OBJECTS:${plugin}>)
  endforeach()
endif()

if(KASSAY_ISA)
  add_test(NAME device_isa COMMAND test_device --source-file-exclude=*discovery.cpp)
  set_tests_properties(device_isa PROPERTIES ENVIRONMENT KASSAY_TEST_ISA=1)
endif()
