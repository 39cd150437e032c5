# Slow, because a sanitizer takes the planted crashes for its own.
kassay_pytest(plugin slow)

kassay_add_plugin(misbehaving_plugin PLATFORM host SOURCES misbehaving.c)
target_link_libraries(misbehaving_plugin PRIVATE m)

add_subdirectory(${PROJECT_SOURCE_DIR}/examples/plugin example)
# Never built here: it gives clang-tidy the flags for the example's source.
add_library(oracle_test_example OBJECT EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/examples/oracle_test/silu_test.cpp)
target_link_libraries(oracle_test_example PRIVATE kassay::compare doctest::doctest)
