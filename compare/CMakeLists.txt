find_package(nlohmann_json REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(kassay_compare STATIC)
set(light report_text "judge/(policy|search|verdict)" "(gate|report|diagnosis/run)/.+"
          "diagnosis/(causes/(search|suspect|hearing)|advice|cross_examination|diagnosis|failure_groups|grounds|place)")
list(JOIN light "|" light)
kassay_sources(kassay_compare ${sources} LIGHT ${light})
kassay_layer(kassay_compare compare)
kassay_numeric(kassay_compare)
target_link_libraries(kassay_compare PUBLIC kassay_reference PRIVATE nlohmann_json::nlohmann_json)
