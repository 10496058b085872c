# At -O2, GCC vectorizes only loops whose length it knows. Those in these files run over channels or classes.
foreach(name normalization_ops ranking_ops)
  set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/${name}.cc TARGET_DIRECTORY runnel_ops
                              PROPERTIES COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-fvect-cost-model=dynamic>)
endforeach()
