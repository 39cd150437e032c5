# Labelled slow because a sanitized build is not meant to be installed.
kassay_pytest(install slow)

# Never built here: it gives clang-tidy the flags for the consumer's source.
add_library(install_consumer OBJECT EXCLUDE_FROM_ALL consumer/main.cpp)
target_link_libraries(install_consumer PRIVATE kassay_device)
