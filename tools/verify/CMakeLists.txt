find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

# The whole command line as a library, so that the Python package can be the same program.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
add_library(kassay_cli STATIC ${sources})
kassay_layer(kassay_cli verify)
target_link_libraries(kassay_cli PUBLIC kassay_harness PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)
target_compile_definitions(kassay_cli PRIVATE KASSAY_VERSION="${PROJECT_VERSION}")
# Nothing here is hot, and CLI11 is slow to optimise.
target_compile_options(kassay_cli PRIVATE -O0)

add_executable(verify main.cpp)
target_link_libraries(verify PRIVATE kassay_cli)
if(KASSAY_CPU_LEVEL STREQUAL "x86-64-v3")
  target_compile_definitions(verify PRIVATE KASSAY_NEEDS_AVX2)
endif()
if(NOT KASSAY_ON_DEMAND)
  add_dependencies(verify kassay_modules)
endif()
