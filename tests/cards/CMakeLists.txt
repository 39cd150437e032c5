# What a first run on a real card meets, with stand-ins for the cards. Slow, as none of it suits a sanitizer.
kassay_pytest(cards slow)

foreach(platform IN ITEMS cuda hip)
  if(platform IN_LIST KASSAY_PLATFORMS)
    # The real back end, with some of the runtime's functions replaced.
    kassay_add_plugin(mock_backend_${platform} PLATFORM ${platform} SOURCES mock_runtime.cu)
    target_sources(mock_backend_${platform} PRIVATE $<TARGET_OBJECTS:kassay_backend_${platform}>)
    target_link_options(mock_backend_${platform} PRIVATE $<HOST_LINK:LINKER:--allow-multiple-definition>)
  endif()
endforeach()

if(TARGET kassay_backend_emu)
  foreach(chip IN ITEMS flushing_unit small_shared_memory)
    add_library(${chip} MODULE ${chip}.cpp)
    target_link_libraries(${chip} PRIVATE kassay_plugin)
  endforeach()
endif()
