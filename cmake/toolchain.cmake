# Compiler settings and output folders for everything in the project.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_LINK_DEPENDS_NO_SHARED ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(RUNNEL_GENERATED_DIR ${PROJECT_BINARY_DIR}/generated)

# -O3 doubles the compile time, and the loops that matter are vectorized by hand.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
# With no build type, as in many a project that fetches this one, nothing would be optimized.
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  string(APPEND CMAKE_CXX_FLAGS " ${CMAKE_CXX_FLAGS_RELEASE}")
endif()
set(RUNNEL_SANITIZERS address,undefined CACHE STRING "What the build type Sanitize checks")
set(CMAKE_CXX_FLAGS_SANITIZE
    "-Og -g1 -fsanitize=${RUNNEL_SANITIZERS} -fno-sanitize=vptr -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS")
# tests/fuzz adds the sanitizers and the optimizer to the files that read input.
set(CMAKE_CXX_FLAGS_FUZZ -D_GLIBCXX_ASSERTIONS)

# GCC 12 reports overlaps that cannot happen in std::string's operator+ (its bug 105329).
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>
                    -fno-semantic-interposition -fvisibility-inlines-hidden -fno-math-errno)
# GCC 13 and later take any reference that comes from a call with a temporary argument to be dangling.
add_compile_options($<$<AND:$<CXX_COMPILER_ID:GNU>,$<VERSION_GREATER_EQUAL:$<CXX_COMPILER_VERSION>,13>>:-Wno-dangling-reference>)
# Clang 19 blames each caller of std::stable_sort for a deprecated function that libstdc++ 12 uses inside it.
add_compile_options($<$<CXX_COMPILER_ID:Clang>:-Wno-deprecated-declarations>)

if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  # Every Arm64 CPU has NEON, so there is nothing to pick at run time. Highway 1.0 compiles its NEON for the crypto
  # extension, and GCC inlines that only into code that is compiled likewise. No compiler emits those instructions unasked.
  add_compile_options(-march=armv8-a+crypto -Wno-psabi)
  add_compile_definitions(HWY_COMPILE_ONLY_STATIC)
  # The public headers use _Float16, which GCC 12 calls __fp16 in C++. A user's compiler need not be this one, so the
  # targets ask which it is. pkg-config cannot, and assumes that it is.
  set(old_gcc "$<AND:$<COMPILE_LANG_AND_ID:CXX,GNU>,$<VERSION_LESS:$<CXX_COMPILER_VERSION>,13>>")
  set(RUNNEL_PUBLIC_DEFINITIONS "$<${old_gcc}:_Float16=__fp16>")
  add_compile_definitions(${RUNNEL_PUBLIC_DEFINITIONS})
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
    set(RUNNEL_PKG_CONFIG_FLAGS -D_Float16=__fp16)
  endif()
endif()

find_program(RUNNEL_CCACHE ccache)
if(RUNNEL_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # With a base folder, checkouts in different places share their results. The rest is for precompiled headers.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1
                                  CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
                                  ${RUNNEL_CCACHE})
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:-fpch-preprocess>)
endif()
