find_package(Eigen3 REQUIRED NO_MODULE)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(fmt REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
# These passes of g++ turn the rules' selects into branches, and their loops then stay scalar and five times slower.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set(rules ${sources})
  list(FILTER rules INCLUDE REGEX "/error/(arrays/)?[^/]*$|/op/yield")
  set_source_files_properties(${rules} PROPERTIES COMPILE_OPTIONS "-fno-thread-jumps;-fno-tree-pre;-fno-tree-sink")
endif()
add_library(kassay_reference STATIC)
set(light "[a-z]+/(ops|cases|[a-z_]*conventions|parameters|places|bugs|known_bug|forms|knob|dimensions|problem|variant)" catalogue
          "cases/(case|axes|crossing|form_cases)" "support/(input_error|text|edit_distance)")
list(JOIN light "|" light)
kassay_sources(kassay_reference ${sources} LIGHT ${light} LIGHT_BY_FOLDER)
# A compiler cache does better without one. After one, g++ 11 at -O0 rejects the prefetches of Eigen's products.
if(NOT CMAKE_CXX_COMPILER_LAUNCHER AND CMAKE_BUILD_TYPE STREQUAL "Release" AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  target_precompile_headers(kassay_reference PRIVATE ${PROJECT_SOURCE_DIR}/cmake/precompiled.h)
endif()
kassay_layer(kassay_reference reference)
kassay_numeric(kassay_reference)
target_link_libraries(kassay_reference PUBLIC fmt::fmt PRIVATE Eigen3::Eigen OpenMP::OpenMP_CXX)
# Threads work on blocks, not inside one product, so that results do not depend on their number.
target_compile_definitions(kassay_reference PRIVATE EIGEN_DONT_PARALLELIZE)
# An AVX-512 vector then lies in one cache line.
target_compile_definitions(kassay_reference PRIVATE EIGEN_MAX_ALIGN_BYTES=64)
if(NOT KASSAY_WIDE_VECTORS)
  target_compile_definitions(kassay_reference PUBLIC KASSAY_NO_AVX512)
endif()
# fmt/core.h compiles sooner than fmt/format.h, but the newest fmt declares fmt::format there only on request.
if(fmt_VERSION VERSION_GREATER_EQUAL 12)
  target_compile_definitions(kassay_reference PUBLIC FMT_DEPRECATED_HEAVY_CORE)
endif()
# Before version 9, fmt/format.h cannot follow a use of fmt/core.h, as it does where sources are joined.
if(fmt_VERSION VERSION_LESS 9)
  target_compile_options(kassay_reference PUBLIC "$<BUILD_INTERFACE:$<$<COMPILE_LANGUAGE:CXX>:-includefmt/format.h>>")
endif()
