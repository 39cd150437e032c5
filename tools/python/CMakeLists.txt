find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(kassay_python NB_SUPPRESS_WARNINGS NB_DOMAIN kassay)
kassay_sources(kassay_python ${sources})
target_compile_options(nanobind-static PRIVATE -w) # not our code
target_link_libraries(kassay_python PRIVATE kassay_cli)
target_link_options(kassay_python PRIVATE LINKER:--exclude-libs,ALL)
target_compile_definitions(kassay_python PRIVATE KASSAY_VERSION="${PROJECT_VERSION}")
if(KASSAY_CPU_LEVEL STREQUAL "x86-64-v3")
  target_compile_definitions(kassay_python PRIVATE KASSAY_NEEDS_AVX2)
endif()

# Once kassay_wheel is built, PYTHONPATH=<build>/python runs the package from the build tree.
set(package ${PROJECT_BINARY_DIR}/python/kassay)
set_target_properties(kassay_python PROPERTIES
  OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH_USE_LINK_PATH ON EXCLUDE_FROM_ALL ON)
file(MAKE_DIRECTORY ${package})
file(CREATE_LINK ${KASSAY_MODULE_DIR} ${package}/modules SYMBOLIC)
file(GLOB files CONFIGURE_DEPENDS kassay/*.py kassay/*.pyi kassay/py.typed)
foreach(folder IN ITEMS _files _model _own _trace)
  list(APPEND files ${CMAKE_CURRENT_SOURCE_DIR}/kassay/${folder})
endforeach()
foreach(file IN LISTS files)
  cmake_path(GET file FILENAME name)
  file(CREATE_LINK ${file} ${package}/${name} SYMBOLIC)
endforeach()
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/pytest_kassay ${PROJECT_BINARY_DIR}/python/pytest_kassay SYMBOLIC)
set(header ${PROJECT_SOURCE_DIR}/device/plugin.h)
file(MAKE_DIRECTORY ${package}/include/kassay/device)
file(CREATE_LINK ${header} ${package}/include/kassay/device/plugin.h SYMBOLIC)

# What a wheel holds besides the Python files.
get_property(modules GLOBAL PROPERTY KASSAY_MODULES)
install(TARGETS kassay_python DESTINATION kassay COMPONENT python EXCLUDE_FROM_ALL)
install(FILES ${header} DESTINATION kassay/include/kassay/device COMPONENT python EXCLUDE_FROM_ALL)
if(modules)
  install(TARGETS ${modules} DESTINATION kassay/modules COMPONENT python EXCLUDE_FROM_ALL)
endif()
add_custom_target(kassay_wheel DEPENDS kassay_python kassay_modules)
