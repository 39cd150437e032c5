kassay_pytest(explore slow)
kassay_add_plugin(picky_plugin PLATFORM host SOURCES picky.c)
target_link_libraries(picky_plugin PRIVATE m)
