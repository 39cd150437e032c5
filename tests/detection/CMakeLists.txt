find_package(CLI11 REQUIRED)

kassay_test(diagnosis kassay_harness)
kassay_add_plugin(padded_norm PLATFORM host SOURCES padded_norm.c)
target_link_libraries(padded_norm PRIVATE m)
kassay_pytest(causes)

if(KASSAY_SANITIZE)
  return() # What follows is slow, or only counts specimens.
endif()

set(families ${KASSAY_KERNEL_FAMILIES})
if(NOT families)
  file(GLOB families RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS *)
  list(FILTER families EXCLUDE REGEX "\\.|^framework$|^__pycache__$")
endif()
list(TRANSFORM families APPEND /*.cpp OUTPUT_VARIABLE patterns)
file(GLOB host_sources CONFIGURE_DEPENDS ${patterns})
list(TRANSFORM families APPEND /*.cu OUTPUT_VARIABLE patterns)
file(GLOB emulated_sources CONFIGURE_DEPENDS ${patterns})

# They see the plugin header and nothing of the oracle. Fusing a multiply and an add is each one's own choice.
add_library(detection_specimens OBJECT)
kassay_sources(detection_specimens framework/formats.cpp framework/specimen.cpp framework/sums.cpp ${host_sources})
target_include_directories(detection_specimens PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(detection_specimens PUBLIC kassay_plugin)
kassay_numeric(detection_specimens)

add_executable(detection framework/main.cpp)
kassay_sources(detection framework/examination.cpp framework/narrow.cpp framework/narrow_faults.cpp framework/table.cpp)
target_link_libraries(detection PRIVATE detection_specimens kassay_harness CLI11::CLI11 ${CMAKE_DL_LIBS})
target_compile_options(detection PRIVATE -O1)

add_library(detection_plugin MODULE framework/plugin.cpp)
target_link_libraries(detection_plugin PRIVATE detection_specimens)
set_target_properties(detection_plugin PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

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
if(NOT KASSAY_KERNEL_FAMILIES)
  # On the last of these seeds a sequence with an initial state begins in a chunk, behind a huge decay.
  add_test(NAME detection_one_grid COMMAND detection --op ssm_scan --only "one chunk grid" --no-faults --seeds 8)
  set_tests_properties(detection_one_grid PROPERTIES LABELS slow)
  # The other tests stop at the first case that names a fault. These causes must outlast all the cases.
  foreach(fault "scale is off by" "hops truncate" "parts are averaged")
    string(MAKE_C_IDENTIFIER "detection_${fault}" name)
    add_test(NAME ${name} COMMAND detection --thorough --no-rights --only ${fault})
    set_tests_properties(${name} PROPERTIES LABELS slow)
  endforeach()
  add_test(NAME detection_narrow COMMAND sh -c [[test -n "$KASSAY_LONG_TESTS" || exit 77; exec "$0" --narrow]]
           $<TARGET_FILE:detection>)
  set_tests_properties(detection_narrow PROPERTIES LABELS slow SKIP_RETURN_CODE 77)
  add_test(NAME detection_census COMMAND detection --census)
endif()
