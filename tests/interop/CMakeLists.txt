# Each NAME.cc is a program that NAME_check.py drives. They use only the public API, and ctest does not run them.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
foreach(source ${sources})
  cmake_path(GET source STEM name)
  add_executable(interop_${name} ${source})
  target_link_libraries(interop_${name} PRIVATE runnel::runnel)
  set_target_properties(interop_${name} PROPERTIES OUTPUT_NAME ${name}
                                                   RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endforeach()

target_sources(interop_random_graphs PRIVATE ../reliability/random_program.cc)
target_include_directories(interop_random_graphs PRIVATE ..)
