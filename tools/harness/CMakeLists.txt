find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(Threads REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(kassay_harness STATIC)
kassay_sources(kassay_harness ${sources} LIGHT
               "[a-z_]+|(explore|files|models|plan|process)/.+|call/(bench|checking|execution|kernel|launcher|placement|workset)")
kassay_layer(kassay_harness harness)
target_link_libraries(kassay_harness PUBLIC kassay_compare kassay_device kassay_golden
                      PRIVATE OpenMP::OpenMP_CXX Threads::Threads ZLIB::ZLIB nlohmann_json::nlohmann_json
                              ${CMAKE_DL_LIBS})
