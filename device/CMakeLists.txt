set(KASSAY_KERNEL_FAMILIES "" CACHE STRING "Folders of device/kernels to build, as a list; empty for all")
find_package(Threads REQUIRED)

# The headers that a plugin includes.
add_library(kassay_plugin INTERFACE)
add_library(kassay::plugin ALIAS kassay_plugin)
kassay_layer(kassay_plugin device)
set_target_properties(kassay_plugin PROPERTIES KASSAY_REGISTRY_SOURCE ${CMAKE_CURRENT_SOURCE_DIR}/kernels/registry.cpp)

add_library(kassay_device STATIC discovery.cpp host/cpu.cpp host/memory.cpp)
target_link_libraries(kassay_device PUBLIC kassay_plugin PRIVATE ${CMAKE_DL_LIBS} Threads::Threads)

# Builds everything that kassay_device loads at run time.
add_custom_target(kassay_modules)

function(kassay_module target)
  set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${KASSAY_MODULE_DIR})
  set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH $ORIGIN)
  add_dependencies(kassay_modules ${target})
  set_property(GLOBAL APPEND PROPERTY KASSAY_MODULES ${target})
endfunction()

if("emu:gfx942" IN_LIST KASSAY_PLATFORMS)
  # Shared, because kernels link to it as well as discovery loading it.
  add_library(kassay_backend_emu SHARED
    emulator/backend.cpp emulator/block.cpp emulator/grid.cpp emulator/instructions.cpp emulator/queue.cpp
    emulator/shared_memory.cpp host/memory.cpp)
  add_library(kassay::emulator ALIAS kassay_backend_emu)
  target_link_libraries(kassay_backend_emu PUBLIC kassay_plugin PRIVATE Boost::context Threads::Threads)
  set_target_properties(kassay_backend_emu PROPERTIES CXX_VISIBILITY_PRESET hidden)
  set_source_files_properties(emulator/instructions.cpp PROPERTIES COMPILE_OPTIONS "-O3;-ffp-contract=fast")
  if(KASSAY_SANITIZE)
    # Boost's frames on a fiber's stack never return, and the first is made before ASan is told of a switch.
    set_source_files_properties(emulator/block.cpp PROPERTIES
      COMPILE_OPTIONS "$<IF:$<CXX_COMPILER_ID:GNU>,--param=asan-stack=0,-mllvm=-asan-stack=0>")
  endif()
  target_compile_options(kassay_backend_emu PRIVATE -ftls-model=initial-exec)
  # GPU code puns types freely, and its `#pragma unroll` means little here.
  target_compile_options(kassay_backend_emu INTERFACE
    -fno-strict-aliasing -fno-math-errno -fno-trapping-math -Wno-unknown-pragmas
    $<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>)
  if(KASSAY_CPU_LEVEL)
    target_compile_options(kassay_backend_emu PUBLIC -march=${KASSAY_CPU_LEVEL})
  endif()
  kassay_module(kassay_backend_emu)
endif()

foreach(platform IN ITEMS cuda hip)
  if(platform IN_LIST KASSAY_PLATFORMS)
    kassay_add_plugin(kassay_backend_${platform} PLATFORM ${platform} SOURCES gpu/backend.cu)
    kassay_module(kassay_backend_${platform})
    string(TOUPPER ${platform} language)
    list(JOIN CMAKE_${language}_ARCHITECTURES "+" architectures) # nvcc would split at a comma.
    target_compile_definitions(kassay_backend_${platform} PRIVATE KASSAY_ARCHITECTURES="${architectures}")
  endif()
endforeach()

set(families ${KASSAY_KERNEL_FAMILIES})
if(NOT families)
  set(families *)
endif()
list(TRANSFORM families REPLACE ".+" "kernels/\\0/*.cu" OUTPUT_VARIABLE patterns)
file(GLOB kernels CONFIGURE_DEPENDS ${patterns})

foreach(platform IN LISTS KASSAY_PLATFORMS)
  string(REPLACE ":" "_" flavour ${platform})
  kassay_add_plugin(kassay_kernels_${flavour} PLATFORM ${platform} NAME built-in SELF_REGISTERING SOURCES ${kernels})
  kassay_module(kassay_kernels_${flavour})
endforeach()

if(KASSAY_ISA)
  add_subdirectory(isa)
endif()
