find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)

# Tests are compiled far more often than they are slow.
set(CMAKE_CXX_FLAGS_RELEASE -O0)
string(REPLACE -Og -O0 CMAKE_CXX_FLAGS_SANITIZE "${CMAKE_CXX_FLAGS_SANITIZE}")

# Programs would otherwise get -fPIE, and could not share a precompiled header with a library.
set(CMAKE_CXX_COMPILE_OPTIONS_PIE ${CMAKE_CXX_COMPILE_OPTIONS_PIC})

add_library(test_dependencies INTERFACE)
target_include_directories(test_dependencies INTERFACE .)
target_link_libraries(test_dependencies INTERFACE runnel_self_test GTest::gmock rapidcheck)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cc)
add_library(test_support STATIC ${support_sources})
target_link_libraries(test_support PUBLIC test_dependencies)
target_precompile_headers(test_support PRIVATE ${RUNNEL_COMMON_HEADERS} <gmock/gmock.h> <rapidcheck/gtest.h>)

# Each folder that holds *_test.cc files is one program: tests/ops/math is test_ops_math.
file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.cc)
foreach(source ${test_sources})
  cmake_path(GET source PARENT_PATH folder)
  string(REPLACE / _ program test_${folder})
  if(NOT TARGET ${program})
    add_executable(${program})
    set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
    target_link_libraries(${program} PRIVATE test_support GTest::gtest_main)
    target_precompile_headers(${program} REUSE_FROM test_support)
    # scripts/test-emulated sets the variable. Tests that start programs of their own put it before those too.
    add_test(NAME ${program} COMMAND sh -c [[exec $RUNNEL_EMULATOR "$0" --gtest_brief=1]] $<TARGET_FILE:${program}>)
    set_tests_properties(${program} PROPERTIES ENVIRONMENT RC_PARAMS=seed=1)
    include(${folder}/settings.cmake OPTIONAL)
  endif()
  target_sources(${program} PRIVATE ${source})
endforeach()

add_subdirectory(interop)

# A sanitized library works only in programs that are sanitized too.
if(NOT CMAKE_BUILD_TYPE STREQUAL Sanitize)
  add_test(NAME install COMMAND ${CMAKE_COMMAND} -Dbuild_dir=${PROJECT_BINARY_DIR} -Dgenerator=${CMAKE_GENERATOR}
                                -P ${CMAKE_CURRENT_SOURCE_DIR}/install/check.cmake)
endif()
