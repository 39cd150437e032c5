# The relocatable installed tree and its CMake package. Include it after the product's folders and before the tests.

option(KASSAY_BUNDLE "Install the shared libraries that the program needs along with it" OFF)
include(CMakePackageConfigHelpers)

# Installs a program or a module that finds its libraries at `module_path`, wherever the tree is moved.
function(kassay_install_binary target destination module_path)
  set_target_properties(${target} PROPERTIES
    INSTALL_RPATH "${module_path};${module_path}/bundled" INSTALL_RPATH_USE_LINK_PATH ON)
  if(NOT CMAKE_BUILD_RPATH)
    # Otherwise CMake pads the build's path with an empty entry, which loads libraries from the current folder.
    set_target_properties(${target} PROPERTIES BUILD_WITH_INSTALL_RPATH ON)
  endif()
  if(KASSAY_BUNDLE)
    # RPATH, unlike RUNPATH, also serves the libraries' own dependencies.
    target_link_options(${target} PRIVATE $<HOST_LINK:LINKER:--disable-new-dtags>)
  endif()
  install(TARGETS ${target} ${ARGN} DESTINATION ${destination})
  install(CODE "list(APPEND kassay_binaries \"${destination}/$<TARGET_FILE_NAME:${target}>\")")
  add_dependencies(kassay_program ${target})
endfunction()

# Installs a layer as kassay::<name>, with the headers of its folder.
function(kassay_install_layer name)
  set_target_properties(kassay_${name} PROPERTIES EXPORT_NAME ${name})
  add_library(kassay::${name} ALIAS kassay_${name})
  install(TARGETS kassay_${name} EXPORT kassayLibraries DESTINATION lib)
  get_target_property(folder kassay_${name} SOURCE_DIR)
  install(DIRECTORY ${folder}/ DESTINATION include/kassay/${name} FILES_MATCHING PATTERN *.h PATTERN *.cuh)
endfunction()

# The program and its modules, with no tests.
add_custom_target(kassay_program)
if(KASSAY_ON_DEMAND)
  # The launcher has built only what its runs needed.
  install(CODE "execute_process(COMMAND \"${CMAKE_COMMAND}\" --build \"${CMAKE_BINARY_DIR}\" --target kassay_program
                                COMMAND_ERROR_IS_FATAL ANY)")
endif()
if(TARGET verify)
  kassay_install_binary(verify bin "$ORIGIN/../lib/kassay" EXPORT kassayPlugin)
  add_executable(kassay::verify ALIAS verify)
endif()
get_property(kassay_modules GLOBAL PROPERTY KASSAY_MODULES)
set(KASSAY_MODULES "${kassay_modules}" CACHE INTERNAL "Those that ./verify may choose from")
foreach(module IN LISTS kassay_modules)
  if(module STREQUAL "kassay_backend_emu")
    # Users' kernels link to it.
    set_target_properties(${module} PROPERTIES EXPORT_NAME emulator)
    kassay_install_binary(${module} lib/kassay "$ORIGIN" EXPORT kassayPlugin)
  else()
    kassay_install_binary(${module} lib/kassay "$ORIGIN")
  endif()
endforeach()
if(KASSAY_BUNDLE)
  install(CODE "set(CMAKE_OBJDUMP \"${CMAKE_OBJDUMP}\")")
  install(SCRIPT ${CMAKE_CURRENT_LIST_DIR}/Bundle.cmake)
endif()

foreach(layer IN ITEMS reference compare golden device harness)
  if(TARGET kassay_${layer})
    kassay_install_layer(${layer})
  endif()
endforeach()

set(kassay_package_dir lib/cmake/kassay)
install(EXPORT kassayLibraries NAMESPACE kassay:: DESTINATION ${kassay_package_dir})

# A set of its own, so that a plugin can be built where the libraries' dependencies are missing.
if(TARGET kassay_plugin)
  set_target_properties(kassay_plugin PROPERTIES EXPORT_NAME plugin)
  install(TARGETS kassay_plugin EXPORT kassayPlugin)
  install(EXPORT kassayPlugin NAMESPACE kassay:: DESTINATION ${kassay_package_dir})
  get_target_property(kassay_registry kassay_plugin KASSAY_REGISTRY_SOURCE)
  install(FILES ${CMAKE_CURRENT_LIST_DIR}/Kernels.cmake ${kassay_registry} DESTINATION ${kassay_package_dir})
endif()

configure_package_config_file(${CMAKE_CURRENT_LIST_DIR}/kassayConfig.cmake.in package/kassayConfig.cmake
                              INSTALL_DESTINATION ${kassay_package_dir} NO_SET_AND_CHECK_MACRO)
write_basic_package_version_file(package/kassayConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(DIRECTORY ${PROJECT_BINARY_DIR}/package/ DESTINATION ${kassay_package_dir})
