# Follows docs/adding-an-op.md: each C++ block there begins with the path of its file. The page's catalogue is
# linked ahead of the libraries, so little is compiled twice.
set(page ${PROJECT_SOURCE_DIR}/docs/adding-an-op.md)
if(KASSAY_KERNEL_FAMILIES OR EXISTS ${PROJECT_SOURCE_DIR}/reference/activation/relu2.cpp)
  return() # The op's family may be left out, or someone has followed the page in this tree.
endif()
if(KASSAY_SANITIZE)
  return() # It repeats suites that run under the sanitizers already.
endif()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page} ${PROJECT_SOURCE_DIR}/reference/ops.inc)

set(tree ${CMAKE_CURRENT_BINARY_DIR}/kassay)
file(READ ${page} text)
while(text MATCHES "```cpp\n// ([a-z0-9_/.]+)\n([^`]*)```(.*)")
  set(path ${CMAKE_MATCH_1})
  set(code "${CMAKE_MATCH_2}")
  set(text "${CMAKE_MATCH_3}")
  set(existing "")
  if(EXISTS ${PROJECT_SOURCE_DIR}/${path})
    file(READ ${PROJECT_SOURCE_DIR}/${path} existing)
  endif()
  file(CONFIGURE OUTPUT ${tree}/${path} CONTENT "@existing@@code@" @ONLY)
endwhile()

add_library(new_op OBJECT ${tree}/reference/activation/relu2.cpp ${PROJECT_SOURCE_DIR}/reference/catalogue.cpp)
target_include_directories(new_op BEFORE PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(new_op PUBLIC kassay_reference)
kassay_numeric(new_op)

# With the suites that go through every op.
add_executable(test_new_op ${tree}/tests/activation/relu2_test.cpp
               $<TARGET_OBJECTS:test_activation> $<TARGET_OBJECTS:test_core>)
target_link_libraries(test_new_op PRIVATE new_op kassay_test_main kassay_compare mpfr)
add_test(NAME new_op COMMAND test_new_op)

add_executable(new_op_detection ${tree}/tests/detection/activation/relu2.cpp $<TARGET_OBJECTS:detection>)
add_executable(new_op_without_specimens $<TARGET_OBJECTS:detection>)
foreach(program IN ITEMS new_op_detection new_op_without_specimens)
  target_link_libraries(${program} PRIVATE new_op detection_specimens kassay_harness ${CMAKE_DL_LIBS})
  set_target_properties(${program} PROPERTIES ENABLE_EXPORTS ON)
  add_dependencies(${program} detection)
endforeach()
add_test(NAME new_op_detection COMMAND new_op_detection --op relu2)
add_test(NAME new_op_census COMMAND new_op_detection --census)
add_test(NAME new_op_needs_specimens COMMAND new_op_without_specimens --census)
set_tests_properties(new_op_needs_specimens PROPERTIES
  PASS_REGULAR_EXPRESSION "NO PLANTED FAULT: relu2\nNO RIGHT IMPLEMENTATION: relu2")

if("emu:gfx942" IN_LIST KASSAY_PLATFORMS)
  add_executable(new_op_verify $<TARGET_OBJECTS:verify>)
  target_link_libraries(new_op_verify PRIVATE new_op kassay_cli)
  kassay_add_plugin(new_op_kernel PLATFORM emu:gfx942 SELF_REGISTERING
                    SOURCES ${tree}/device/kernels/activation/relu2.cu)
  add_test(NAME new_op_kernel COMMAND new_op_verify --op relu2 --plugin $<TARGET_FILE:new_op_kernel> --max-skipped 0)
endif()
