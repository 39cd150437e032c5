# HIP code of your own, verified with no AMD GPU. From a checkout:
#
#   mapfile -t hip < <(tools/setup-hip) && cmake -S examples/isa -B build-mine "${hip[@]}" && cmake --build build-mine
#   ./verify --device isa:gfx942 --plugin build-mine/libhip_rmsnorm.so --op rmsnorm
cmake_minimum_required(VERSION 3.22)
project(my_hip_kernels CXX HIP)
set(CMAKE_HIP_STANDARD 20)

foreach(plugin IN ITEMS hip_rmsnorm module_rmsnorm aiter_assembly)
  add_library(${plugin} MODULE ${plugin}.hip)
  set_target_properties(${plugin} PROPERTIES HIP_ARCHITECTURES gfx942)
  # For plugin.h, which a project of your own would copy.
  target_include_directories(${plugin} PRIVATE ../../device)
endforeach()

# A code object, as `hipcc --genco` makes one.
separate_arguments(flags UNIX_COMMAND "${CMAKE_HIP_FLAGS}")
set(source ${CMAKE_CURRENT_SOURCE_DIR}/rmsnorm_kernel.h)
add_custom_command(OUTPUT rmsnorm.co DEPENDS ${source} VERBATIM COMMAND
  ${CMAKE_HIP_COMPILER} ${flags} -O2 --offload-arch=gfx942 --cuda-device-only -x hip ${source} -o rmsnorm.co)
add_custom_target(rmsnorm_code_object ALL DEPENDS rmsnorm.co)
