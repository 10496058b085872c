find_package(benchmark REQUIRED)

# Each NAME_bench.cc is one program.
file(GLOB bench_sources CONFIGURE_DEPENDS *_bench.cc)
foreach(source ${bench_sources})
  cmake_path(GET source STEM program)
  add_executable(${program} ${source})
  set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(${program} PRIVATE runnel runnel_internal benchmark::benchmark)
endforeach()
