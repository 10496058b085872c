cmake_minimum_required(VERSION 3.25)
project(runnel VERSION 0.1.0 LANGUAGES CXX)

option(RUNNEL_BUILD_TESTS "Build the tests, the examples and the benchmarks" ${PROJECT_IS_TOP_LEVEL})

include(cmake/toolchain.cmake)
include(cmake/layer.cmake)

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)

add_library(runnel SHARED)
add_library(runnel::runnel ALIAS runnel)
set_target_properties(runnel PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
target_compile_features(runnel PUBLIC cxx_std_20)
target_compile_definitions(runnel INTERFACE ${RUNNEL_PUBLIC_DEFINITIONS})
target_include_directories(runnel PUBLIC include ${RUNNEL_GENERATED_DIR})
target_link_libraries(runnel PUBLIC fmt::fmt)
set(exports ${PROJECT_SOURCE_DIR}/cmake/runnel.map)
target_link_options(runnel PRIVATE LINKER:--version-script=${exports} LINKER:-Bsymbolic-functions)
set_target_properties(runnel PROPERTIES LINK_DEPENDS ${exports})

# In the order of docs/architecture.md: each uses only those before it.
foreach(layer base tensor compute graph formats autodiff ops compiler runtime
              functions variables distributed nn rnn summary train data metrics learn cuda mpi grpc c_api self_test cli)
  add_subdirectory(src/runnel/${layer})
endforeach()

include(cmake/install.cmake)

if(CMAKE_BUILD_TYPE STREQUAL Fuzz)
  add_subdirectory(tests/fuzz)
elseif(RUNNEL_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  # Nothing runs these under a sanitizer.
  if(NOT CMAKE_BUILD_TYPE STREQUAL Sanitize)
    add_subdirectory(examples)
    add_subdirectory(bench)
  endif()
endif()
