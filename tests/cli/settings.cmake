add_dependencies(${program} runnel_cli)
target_compile_definitions(${program} PRIVATE RUNNEL_COMMAND="$<TARGET_FILE:runnel_cli>")
target_link_libraries(${program} PRIVATE runnel_commands)
