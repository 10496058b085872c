# The generator cannot link the graph layer, which includes its output, so it compiles the two files that it needs.
set(graph_dir ${PROJECT_SOURCE_DIR}/src/runnel/graph)
add_executable(generate_api main.cc names.cc op_writer.cc ${graph_dir}/attrs.cc ${graph_dir}/signature_parser.cc)
set_target_properties(generate_api PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(generate_api PRIVATE runnel_base runnel_tensor)
# Everything waits for it to compile, and it runs for a fraction of a second.
target_compile_options(generate_api PRIVATE -O0)

file(GLOB ops_files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/runnel/ops/*/*.ops)
foreach(ops_file ${ops_files})
  file(READ ${ops_file} text)
  string(REGEX MATCHALL "\n[a-z_]+" groups_in_file "\n${text}")
  list(APPEND headers ${groups_in_file})
endforeach()
list(REMOVE_DUPLICATES headers)
list(TRANSFORM headers REPLACE "\nrunnel" "\ncore")
list(TRANSFORM headers REPLACE "\n(.+)" "${RUNNEL_GENERATED_DIR}/runnel/api/\\1.h")

add_custom_command(
  OUTPUT generated.stamp
  BYPRODUCTS ${headers} ${RUNNEL_GENERATED_DIR}/runnel/api/all.h ${RUNNEL_GENERATED_DIR}/signature_table.cc
             ${RUNNEL_GENERATED_DIR}/sample_calls.inc
  COMMAND generate_api ${RUNNEL_GENERATED_DIR} ${ops_files}
  COMMAND ${CMAKE_COMMAND} -E touch generated.stamp
  DEPENDS generate_api ${ops_files}
  COMMENT "Generating the typed API")
file(MAKE_DIRECTORY ${RUNNEL_GENERATED_DIR}/runnel/api)
add_custom_target(runnel_api DEPENDS generated.stamp)
