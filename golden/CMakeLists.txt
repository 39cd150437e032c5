find_package(HDF5 1.10.7 REQUIRED COMPONENTS C)
find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(kassay_golden STATIC)
kassay_sources(kassay_golden ${sources}
               LIGHT "leftovers|likeness|outline|pending_file|reader|source|writer|flat/.+|hdf5/.+")
kassay_layer(kassay_golden golden)
kassay_numeric(kassay_golden)
target_link_libraries(kassay_golden PUBLIC kassay_reference PRIVATE HDF5::HDF5 ZLIB::ZLIB nlohmann_json::nlohmann_json)
