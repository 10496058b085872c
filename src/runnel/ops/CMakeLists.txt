runnel_layer(ops)

# Each NAME_ops.cc defines `OpTable NAME_ops()`. The registry reaches them through this list.
file(GLOB_RECURSE table_sources CONFIGURE_DEPENDS *_ops.cc)
foreach(source ${table_sources})
  cmake_path(GET source STEM table)
  string(APPEND declarations "OpTable ${table}();\n")
  string(APPEND calls "  tables.push_back(${table}());\n")
endforeach()
configure_file(op_tables.cc.in ${RUNNEL_GENERATED_DIR}/op_tables.cc @ONLY)
target_sources(runnel_ops PRIVATE ${RUNNEL_GENERATED_DIR}/op_tables.cc)

# A family names the libraries that it needs in its own file.
file(GLOB family_settings CONFIGURE_DEPENDS */settings.cmake)
foreach(settings ${family_settings})
  include(${settings})
endforeach()
