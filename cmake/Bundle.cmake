# Runs at install time. Copies the shared libraries that `kassay_binaries` need into lib/kassay/bundled.

# These must match the node's kernel, driver or launcher, so the node's own are used.
set(node_libraries
    "^ld-linux" "^lib(c|m|mvec|dl|rt|pthread|util|resolv|anl)\\.so"
    "^libcuda\\.so" "^libnvidia-" "^lib(amdhip64|hsa-runtime64|amd_comgr|nccl|rccl|drm)" "^libmpi"
    "^libLLVM") # For isa:gfx942 alone, and larger than all the rest.

set(tree "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}")
cmake_path(ABSOLUTE_PATH tree)
set(bundled "${tree}/lib/kassay/bundled")
file(REMOVE_RECURSE "${bundled}")

set(libraries "")
foreach(binary IN LISTS kassay_binaries)
  file(GET_RUNTIME_DEPENDENCIES MODULES "${tree}/${binary}" PRE_EXCLUDE_REGEXES ${node_libraries}
       RESOLVED_DEPENDENCIES_VAR resolved CONFLICTING_DEPENDENCIES_PREFIX found_twice)
  list(APPEND libraries ${resolved})
  # The binary's own search path comes before the system's, as it does for the loader.
  foreach(name IN LISTS found_twice_FILENAMES)
    set(private ${found_twice_${name}})
    list(FILTER private EXCLUDE REGEX "^(/usr)?/lib")
    list(APPEND libraries ${private} ${found_twice_${name}})
  endforeach()
endforeach()

# A process loads one library of each name: the program's, which comes first in the list.
file(MAKE_DIRECTORY "${bundled}")
foreach(library IN LISTS libraries)
  cmake_path(GET library FILENAME name)
  if(NOT EXISTS "${bundled}/${name}" AND NOT EXISTS "${tree}/lib/kassay/${name}")
    message(STATUS "Bundling: ${library}")
    file(COPY_FILE "${library}" "${bundled}/${name}")
    list(APPEND CMAKE_INSTALL_MANIFEST_FILES "${CMAKE_INSTALL_PREFIX}/lib/kassay/bundled/${name}")
  endif()
endforeach()
