# At -O2, GCC vectorizes only loops whose length it knows. Those in these files run over classes.
foreach(name leaf_solver tree_prediction_ops tree_split_ops tree_statistics_ops)
  set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/${name}.cc TARGET_DIRECTORY runnel_ops
                              PROPERTIES COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-fvect-cost-model=dynamic>)
endforeach()
