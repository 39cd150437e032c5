# What can be switched, and the compiler flags that follow from it.

set(KASSAY_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF or AUTO")
set(KASSAY_HIP AUTO CACHE STRING "Build the HIP back end: ON, OFF or AUTO")
set(KASSAY_EMULATOR AUTO CACHE STRING "Build the CPU emulator: ON, OFF or AUTO")
if(PROJECT_IS_TOP_LEVEL)
  set(KASSAY_TESTS AUTO CACHE STRING "Build the tests: ON, OFF or AUTO")
endif()
option(KASSAY_ISA "Build isa:gfx942, which needs the HIP back end and LLVM" OFF)
option(KASSAY_PYTHON "Build the Python package; pip sets this" OFF)
option(KASSAY_ON_DEMAND "The target verify builds no back end and no kernels; ./verify sets this" OFF)
option(KASSAY_JOIN_SOURCES "Compile each folder as one unit; switch it off for an editor's index" ON)
option(KASSAY_WIDE_VECTORS "Compile the hot loops a second time, for AVX-512" ON)
option(KASSAY_WERROR "Treat warnings as errors" OFF)
option(KASSAY_SANITIZE "Build host code with ASan and UBSan" OFF)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(kassay_default_level x86-64-v3)
endif()
set(KASSAY_CPU_LEVEL "${kassay_default_level}" CACHE STRING "Passed to -march; empty for the compiler's default")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

# The build tree has the shape of an installed one, so that the program finds its modules in both.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(KASSAY_MODULE_DIR ${PROJECT_BINARY_DIR}/lib/kassay)

# Designated initialisers leave members out on purpose.
set(kassay_flags -Wall -Wextra -Wshadow -Wno-missing-field-initializers -fno-semantic-interposition)
if(KASSAY_JOIN_SOURCES) # g++ takes an included source for a header.
  list(APPEND kassay_flags $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
endif()
if(KASSAY_WERROR)
  list(APPEND kassay_flags -Werror)
endif()
if(KASSAY_SANITIZE)
  list(APPEND kassay_flags -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang") # The same checks as GCC's.
    list(APPEND kassay_flags -fno-sanitize=float-cast-overflow,function -fsanitize-address-use-after-return=never)
  endif()
  add_link_options(-fsanitize=address,undefined)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${kassay_flags}>")

# For code that does the arithmetic. Without contraction a seed gives the same bits on every machine.
function(kassay_numeric target)
  target_compile_options(${target} PRIVATE -ffp-contract=off -fno-math-errno -fno-trapping-math
                         $<$<CXX_COMPILER_ID:GNU>:-fvect-cost-model=dynamic>)
  if(KASSAY_CPU_LEVEL)
    target_compile_options(${target} PRIVATE -march=${KASSAY_CPU_LEVEL})
  endif()
endfunction()
