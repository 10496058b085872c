# One program for each source file, named after it.
file(GLOB example_sources CONFIGURE_DEPENDS *.cc)
foreach(source ${example_sources})
  cmake_path(GET source STEM example)
  add_executable(${example} ${source})
  target_link_libraries(${example} PRIVATE runnel::runnel)
endforeach()
