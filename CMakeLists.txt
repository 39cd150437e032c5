cmake_minimum_required(VERSION 3.22)
project(kassay VERSION 0.1.0 DESCRIPTION "Tells whether an LLM inference kernel is right" LANGUAGES C CXX)

include(cmake/Options.cmake)
include(cmake/Layers.cmake)
include(cmake/Sources.cmake)
include(cmake/Platforms.cmake)
include(cmake/Kernels.cmake)

add_subdirectory(reference)
add_subdirectory(compare)
add_subdirectory(golden)
add_subdirectory(device)

add_subdirectory(tools/harness)
add_subdirectory(tools/verify)
add_subdirectory(tools/mpi)
if(KASSAY_PYTHON)
  add_subdirectory(tools/python)
endif()

include(cmake/Install.cmake)

if(KASSAY_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
