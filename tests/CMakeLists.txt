if(KASSAY_TESTS STREQUAL "AUTO")
  find_package(doctest QUIET)
  find_path(KASSAY_MPFR_HEADERS mpfr.h)
  if(NOT doctest_FOUND OR NOT KASSAY_MPFR_HEADERS)
    message(STATUS "kassay: tests: left out, because doctest or MPFR is missing (tools/setup --tests installs them)")
    return()
  endif()
endif()
find_package(doctest REQUIRED)

add_library(kassay_test_main STATIC support/main.cpp)
target_link_libraries(kassay_test_main PUBLIC doctest::doctest)
target_include_directories(kassay_test_main PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(kassay_test_main PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS)

# One program, test_<name>, from the .cpp files of the calling folder; the other arguments are libraries.
# It is run with `test_arguments`, if the folder sets that.
function(kassay_test name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(test_${name})
  kassay_sources(test_${name} ${sources})
  target_link_libraries(test_${name} PRIVATE kassay_test_main ${ARGN})
  # Tests take longer to optimise than to run.
  target_compile_options(test_${name} PRIVATE -O1)
  add_test(NAME ${name} COMMAND test_${name} ${test_arguments})
endfunction()

set(KASSAY_TEST_PYTHON "" CACHE FILEPATH "A Python that has tests/requirements.txt; empty for python3")
find_program(kassay_python NAMES ${KASSAY_TEST_PYTHON} python3 NO_CACHE)
execute_process(COMMAND ${kassay_python} -c "import h5py, ml_dtypes, numpy, pytest, safetensors"
                RESULT_VARIABLE kassay_python_status OUTPUT_QUIET ERROR_QUIET)
if(NOT kassay_python_status EQUAL 0)
  if(KASSAY_TEST_PYTHON)
    message(FATAL_ERROR "${KASSAY_TEST_PYTHON} lacks packages of tests/requirements.txt")
  endif()
  message(STATUS "kassay: pytest suites: left out; set KASSAY_TEST_PYTHON to a Python that has tests/requirements.txt")
endif()

# One test, pytest_<name>, from the test_*.py files of the calling folder; the other arguments are CTest labels.
function(kassay_pytest name)
  if(NOT kassay_python_status EQUAL 0)
    return()
  endif()
  add_test(NAME pytest_${name}
           COMMAND ${kassay_python} -B -m pytest -q -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(pytest_${name} PROPERTIES LABELS "${ARGN}" ENVIRONMENT
    "KASSAY_VERIFY=${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/verify;KASSAY_BUILD_DIR=${PROJECT_BINARY_DIR}")
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite IN LISTS suites)
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
