find_package(nlohmann_json REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(kassay_compare STATIC ${sources})
kassay_layer(kassay_compare compare)
kassay_numeric(kassay_compare)
target_link_libraries(kassay_compare PUBLIC kassay_reference PRIVATE nlohmann_json::nlohmann_json)
