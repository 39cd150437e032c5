find_package(CLI11 REQUIRED)

kassay_test(diagnosis kassay_harness)

set(families ${KASSAY_KERNEL_FAMILIES})
if(NOT families)
  file(GLOB families RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS *)
  list(FILTER families EXCLUDE REGEX "\\.|^framework$")
endif()
list(TRANSFORM families APPEND /*.cpp OUTPUT_VARIABLE patterns)
file(GLOB host_sources CONFIGURE_DEPENDS ${patterns})
list(TRANSFORM families APPEND /*.cu OUTPUT_VARIABLE patterns)
file(GLOB emulated_sources CONFIGURE_DEPENDS ${patterns})

# They see the plugin header and nothing of the oracle. Fusing a multiply and an add is each one's own choice.
add_library(detection_specimens OBJECT framework/formats.cpp framework/specimen.cpp ${host_sources})
target_include_directories(detection_specimens PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(detection_specimens PUBLIC kassay_plugin)
kassay_numeric(detection_specimens)

add_executable(detection framework/examination.cpp framework/main.cpp framework/table.cpp)
target_link_libraries(detection PRIVATE detection_specimens kassay_harness CLI11::CLI11 ${CMAKE_DL_LIBS})
target_compile_options(detection PRIVATE -O1)

if(emulated_sources AND "emu:gfx942" IN_LIST KASSAY_PLATFORMS)
  kassay_add_plugin(detection_emulated PLATFORM emu:gfx942 SOURCES ${emulated_sources})
  target_include_directories(detection_emulated PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  # The module's specimens register themselves with the program as it is loaded.
  set_target_properties(detection PROPERTIES ENABLE_EXPORTS ON)
  set_source_files_properties(framework/main.cpp PROPERTIES
    COMPILE_DEFINITIONS KASSAY_EMULATED_SPECIMENS="$<TARGET_FILE:detection_emulated>")
  add_dependencies(detection detection_emulated)
endif()

foreach(family IN LISTS families)
  add_test(NAME detection_${family} COMMAND detection --family ${family})
  set_tests_properties(detection_${family} PROPERTIES LABELS slow)
endforeach()
