find_package(doctest REQUIRED)

add_library(kassay_test_main STATIC support/main.cpp)
target_link_libraries(kassay_test_main PUBLIC doctest::doctest)
target_include_directories(kassay_test_main PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(kassay_test_main PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS)

# One program, test_<name>, from the .cpp files of the calling folder; the other arguments are libraries.
function(kassay_test name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(test_${name} ${sources})
  target_link_libraries(test_${name} PRIVATE kassay_test_main ${ARGN})
  # Tests take longer to optimise than to run.
  target_compile_options(test_${name} PRIVATE -O1)
  add_test(NAME ${name} COMMAND test_${name})
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite IN LISTS suites)
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
