# isa:gfx942: a stand-in for HIP's runtime that executes code objects on the CPU. See docs/isa.md.

if(NOT "hip" IN_LIST KASSAY_PLATFORMS OR NOT CMAKE_HIP_ARCHITECTURES MATCHES "gfx942")
  message(FATAL_ERROR "KASSAY_ISA needs the HIP back end, built for gfx942. tools/setup-hip prints the arguments")
endif()
find_path(KASSAY_HIP_HEADERS hip/hip_runtime_api.h HINTS ${CMAKE_HIP_COMPILER_ROCM_ROOT}/include REQUIRED)
find_library(KASSAY_LLVM NAMES LLVM-19 LLVM-20 LLVM-21 LLVM-22 LLVM-23 libLLVM.so.19.1 REQUIRED
             DOC "LLVM's shared library, of version 19 or later")
find_package(nlohmann_json REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS */*.cpp)
add_library(kassay_isa SHARED ../emulator/queue.cpp ../host/memory.cpp)
kassay_sources(kassay_isa ${sources})
target_link_libraries(kassay_isa PRIVATE kassay_plugin nlohmann_json::nlohmann_json ${KASSAY_LLVM} Threads::Threads)
target_include_directories(kassay_isa SYSTEM PRIVATE ${KASSAY_HIP_HEADERS})
target_compile_definitions(kassay_isa PRIVATE __HIP_PLATFORM_AMD__)
# A register is read as whatever type its instruction wants.
target_compile_options(kassay_isa PRIVATE -fno-strict-aliasing -Wno-unknown-pragmas)
# Its calls of its own HIP functions must not reach a runtime that is loaded later.
target_link_options(kassay_isa PRIVATE LINKER:-Bsymbolic-functions)
set_target_properties(kassay_isa PROPERTIES CXX_VISIBILITY_PRESET hidden)
kassay_numeric(kassay_isa)
kassay_module(kassay_isa)

file(CONFIGURE OUTPUT empty.c CONTENT "typedef int nothing;\n")
foreach(version IN ITEMS 5 6 7)
  add_library(kassay_isa_hip${version} MODULE ${CMAKE_CURRENT_BINARY_DIR}/empty.c)
  target_link_libraries(kassay_isa_hip${version} PRIVATE kassay_isa)
  target_link_options(kassay_isa_hip${version} PRIVATE LINKER:--no-as-needed,-soname,libamdhip64.so.${version})
  kassay_module(kassay_isa_hip${version})
endforeach()
message(STATUS "kassay: isa:gfx942: ${KASSAY_LLVM}")
