if(CMAKE_VERSION VERSION_LESS 3.25.2)
  # This CMake does not know that nvcc has C++20.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()

# kassay_add_plugin(<target> PLATFORM cuda|hip|emu:gfx942|emu:sm_90|host SOURCES <file>...
#                   [SELF_REGISTERING] [NAME <name in reports>])
#
# Builds lib<target>.so. Its .cu files are compiled for the platform, whose language the caller has enabled;
# other files as usual. With SELF_REGISTERING the sources hold Registration lines (kernels/registry.h) instead
# of kassay_get_plugin(). The macros KASSAY_PLUGIN_PLATFORM and KASSAY_PLUGIN_NAME are defined for all of them.
function(kassay_add_plugin target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "SELF_REGISTERING" "PLATFORM;NAME" "SOURCES")
  if(NOT arg_PLATFORM MATCHES "^(cuda|hip|emu:gfx942|emu:sm_90|host)$" OR arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "Usage: kassay_add_plugin(${target} PLATFORM cuda|hip|emu:gfx942|emu:sm_90|host "
                        "SOURCES <file>... [SELF_REGISTERING] [NAME <name>])")
  endif()
  if(NOT arg_NAME)
    set(arg_NAME ${target})
  endif()
  string(TOUPPER ${arg_PLATFORM} constant)
  string(REPLACE ":" "_" constant ${constant})

  add_library(${target} MODULE)
  target_link_libraries(${target} PRIVATE kassay::plugin)
  target_compile_definitions(${target} PRIVATE KASSAY_PLUGIN_PLATFORM=KASSAY_PLATFORM_${constant}
                                               KASSAY_PLUGIN_NAME="${arg_NAME}")
  # Hidden, so that one source built for two platforms can be loaded twice into one process.
  set_target_properties(${target} PROPERTIES
    CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden HIP_VISIBILITY_PRESET hidden)
  if(arg_SELF_REGISTERING)
    get_target_property(registry kassay::plugin KASSAY_REGISTRY_SOURCE)
    target_sources(${target} PRIVATE ${registry})
  endif()
  _kassay_add_platform_sources(${target} ${arg_PLATFORM} ${arg_SOURCES})

  if(arg_PLATFORM STREQUAL "cuda")
    set_target_properties(${target} PROPERTIES CUDA_STANDARD 20 CUDA_RUNTIME_LIBRARY Static)
  elseif(arg_PLATFORM STREQUAL "hip")
    target_compile_features(${target} PRIVATE hip_std_20)
  elseif(arg_PLATFORM MATCHES "^emu:")
    string(REPLACE "EMU_" "KASSAY_EMULATE_" switch ${constant})
    target_compile_definitions(${target} PRIVATE ${switch})
    target_link_libraries(${target} PRIVATE kassay::emulator)
  endif()
endfunction()

# A file has one language in a folder, so each platform but CUDA compiles a stub that includes the .cu file.
function(_kassay_add_platform_sources target platform)
  set(stubs ${CMAKE_CURRENT_BINARY_DIR}/${target}.stubs)
  set(extension cpp)
  if(platform STREQUAL "hip")
    set(extension hip)
  endif()
  foreach(source IN LISTS ARGN)
    if(source MATCHES "\\.cu$" AND NOT platform STREQUAL "cuda")
      cmake_path(ABSOLUTE_PATH source NORMALIZE)
      file(RELATIVE_PATH name ${CMAKE_CURRENT_SOURCE_DIR} ${source})
      string(MAKE_C_IDENTIFIER ${name} name)
      set(stub ${stubs}/${name}.${extension})
      file(CONFIGURE OUTPUT ${stub} CONTENT "#include \"@source@\"  // NOLINT(bugprone-suspicious-include)\n" @ONLY)
      set(source ${stub})
    endif()
    target_sources(${target} PRIVATE ${source})
  endforeach()
endfunction()

# kassay_add_plugin_test(<target> <arguments of kassay_add_plugin>... [VERIFY <argument of verify>...])
#
# Builds the plugin, and registers the CTest test <target>, which verifies it. For cuda and hip, a run that
# verifies nothing, as on a machine without that GPU, is a skip.
function(kassay_add_plugin_test target)
  list(FIND ARGN VERIFY split)
  list(SUBLIST ARGN 0 ${split} plugin_arguments)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "VERIFY")
  kassay_add_plugin(${target} ${plugin_arguments})
  add_test(NAME ${target} COMMAND kassay::verify --plugin $<TARGET_FILE:${target}> ${arg_VERIFY})
  if("cuda" IN_LIST plugin_arguments OR "hip" IN_LIST plugin_arguments)
    set_tests_properties(${target} PROPERTIES SKIP_RETURN_CODE 3)
  endif()
endfunction()
