# CLI11 takes longer to compile than an example does, so it is compiled once, and not optimized.
find_package(CLI11 REQUIRED)
add_library(example_support STATIC support/example.cc)
target_link_libraries(example_support PRIVATE CLI11::CLI11 fmt::fmt)
target_compile_options(example_support PRIVATE -O0)

# One program for each source file, named after it.
file(GLOB example_sources CONFIGURE_DEPENDS *.cc)
foreach(source ${example_sources})
  cmake_path(GET source STEM example)
  add_executable(${example} ${source})
  target_link_libraries(${example} PRIVATE runnel::runnel example_support)
endforeach()
