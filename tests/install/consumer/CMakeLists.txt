cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES C CXX)

find_package(runnel 0.1 REQUIRED)
add_executable(from_cpp main.cpp)
target_link_libraries(from_cpp PRIVATE runnel::runnel)

find_package(PkgConfig REQUIRED)
pkg_check_modules(tensorflow REQUIRED IMPORTED_TARGET tensorflow>=2.19)
add_executable(from_c main.c)
target_compile_options(from_c PRIVATE -std=c99 -Wall -Wpedantic -Werror)
target_link_libraries(from_c PRIVATE PkgConfig::tensorflow tensorflow_framework)
target_link_directories(from_c PRIVATE ${tensorflow_LIBRARY_DIRS})
