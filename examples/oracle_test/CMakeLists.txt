# A project of your own whose doctest suite calls the judge. GoogleTest is used in the same way.
#
# It takes an installed kassay (-DCMAKE_PREFIX_PATH=<prefix>), or a checkout (-DKASSAY_CHECKOUT=<folder>).
cmake_minimum_required(VERSION 3.22)
project(my_tests CXX)
enable_testing()

if(KASSAY_CHECKOUT)
  add_subdirectory(${KASSAY_CHECKOUT} kassay EXCLUDE_FROM_ALL)
elseif(NOT TARGET kassay::compare)
  find_package(kassay REQUIRED)
endif()
find_package(doctest REQUIRED)

add_executable(my_tests silu_test.cpp)
target_link_libraries(my_tests PRIVATE kassay::compare doctest::doctest)
add_test(NAME my_tests COMMAND my_tests)
