# Shortens the first build. Include it after the product's folders.

foreach(library IN ITEMS reference compare golden harness cli)
  target_precompile_headers(kassay_${library} PRIVATE ${CMAKE_CURRENT_LIST_DIR}/precompiled.h)
endforeach()
# After a precompiled header, g++ 11 at -O0 rejects the prefetches of Eigen's products.
set_property(SOURCE ${PROJECT_SOURCE_DIR}/reference/support/product.cpp TARGET_DIRECTORY kassay_reference
             PROPERTY SKIP_PRECOMPILE_HEADERS ON)

# GCC's -O0 could not share the precompiled header.
set(kassay_light_flags -Og)
if(KASSAY_SANITIZE AND CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  set(kassay_light_flags -O0 -Xclang=-fno-validate-pch)
elseif(CMAKE_BUILD_TYPE STREQUAL "Debug" AND NOT KASSAY_SANITIZE)
  set(kassay_light_flags "")
endif()

# These sources have no loop over a tensor's elements.
function(_kassay_optimise_lightly library pattern)
  get_target_property(sources kassay_${library} SOURCES)
  list(FILTER sources INCLUDE REGEX "/${library}/(${pattern})\\.cpp$")
  set_property(SOURCE ${sources} TARGET_DIRECTORY kassay_${library} APPEND PROPERTY COMPILE_OPTIONS
               ${kassay_light_flags})
endfunction()

_kassay_optimise_lightly(reference "[a-z]+/ops|(mla|norm|ssm|allreduce)/cases|cases/case|op/dimensions")
_kassay_optimise_lightly(reference
  "catalogue|allreduce/fused_conventions|mla/places|norm/(conventions|parameters)|support/(input_error|text)")
_kassay_optimise_lightly(compare
  "judge|judge/(policy|search|verdict)|gate/.+|report_text|report/(html|json|junit|markdown|merge|report|coverage_text)")
_kassay_optimise_lightly(compare
  "diagnosis/(run/.+|causes/(search|suspect)|advice|cross_examination|diagnosis|failure_groups|grounds|place)")
_kassay_optimise_lightly(golden "leftovers|outline|reader|source|flat/.+|writer|hdf5/(container|hdf5|links)")
_kassay_optimise_lightly(harness
  "[a-z_]+|(files|plan|process)/.+|call/(bench|checking|execution|kernel|launcher|placement)")
