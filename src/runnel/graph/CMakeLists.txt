add_subdirectory(${PROJECT_SOURCE_DIR}/tools/generate_api ${PROJECT_BINARY_DIR}/tools/generate_api)
runnel_layer(graph)

set_source_files_properties(${RUNNEL_GENERATED_DIR}/signature_table.cc PROPERTIES GENERATED ON)
target_sources(runnel_graph PRIVATE ${RUNNEL_GENERATED_DIR}/signature_table.cc)
