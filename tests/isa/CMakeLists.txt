if(NOT KASSAY_ISA)
  return()
endif()

add_test(NAME smoke_isa COMMAND verify --op all --device isa:gfx942 --max-skipped 0)

kassay_pytest(isa)
if(TEST pytest_isa)
  set_property(TEST pytest_isa APPEND PROPERTY ENVIRONMENT KASSAY_HIP_COMPILER=${CMAKE_HIP_COMPILER})
endif()

# One source for both emulators, of which only one can see its faults.
foreach(platform IN ITEMS hip emu:gfx942)
  if(platform IN_LIST KASSAY_PLATFORMS)
    string(REPLACE ":" "_" flavour ${platform})
    kassay_add_plugin(chip_faults_${flavour} PLATFORM ${platform} SELF_REGISTERING SOURCES chip_faults.cu)
  endif()
endforeach()
kassay_add_plugin(hip_features PLATFORM hip SELF_REGISTERING SOURCES hip_features.cu)
set_target_properties(chip_faults_hip hip_features PROPERTIES HIP_ARCHITECTURES gfx942)

add_subdirectory(${PROJECT_SOURCE_DIR}/examples/isa example)
