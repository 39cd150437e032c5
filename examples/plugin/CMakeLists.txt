# A project of your own that verifies its kernels under CTest.
#
#   cmake -S examples/plugin -B /tmp/mine -DCMAKE_PREFIX_PATH=<where kassay is installed>
#   cmake --build /tmp/mine && ctest --test-dir /tmp/mine
cmake_minimum_required(VERSION 3.22)
project(my_kernels C CXX)
enable_testing()

if(NOT TARGET kassay::plugin)
  find_package(kassay REQUIRED COMPONENTS plugin)
endif()

kassay_add_plugin_test(my_rmsnorm PLATFORM host SOURCES rmsnorm.c VERIFY --op rmsnorm)
target_link_libraries(my_rmsnorm PRIVATE m)

# The same source builds for PLATFORM cuda or hip, once that language is enabled.
if(TARGET kassay::emulator)
  kassay_add_plugin_test(my_silu PLATFORM emu:gfx942 SELF_REGISTERING SOURCES silu.cu)
endif()
