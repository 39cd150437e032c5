# A user's project, built by test_installed_tree.py against an installed tree.
cmake_minimum_required(VERSION 3.22)
project(consumer CXX)

if(COMPONENTS)
  set(CMAKE_DISABLE_FIND_PACKAGE_Eigen3 ON)
endif()
find_package(kassay REQUIRED ${COMPONENTS})

if(TARGET kassay::emulator)
  kassay_add_plugin(empty PLATFORM emu:gfx942 SELF_REGISTERING)
else()
  kassay_add_plugin(empty PLATFORM host SELF_REGISTERING)
endif()

if(NOT COMPONENTS)
  add_executable(consumer main.cpp)
  # Whole archives, so that a dependency which the package forgets fails the link.
  # Each before those that it uses, or CMake would link it twice.
  set(layers harness golden compare device reference)
  list(TRANSFORM layers PREPEND kassay::)
  target_link_libraries(consumer PRIVATE ${layers})
  list(JOIN layers "," layers)
  set_target_properties(consumer PROPERTIES LINK_LIBRARY_OVERRIDE "WHOLE_ARCHIVE,${layers}")
endif()
