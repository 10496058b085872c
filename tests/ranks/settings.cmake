find_program(MPIRUN mpirun)
if(TARGET runnel_mpi AND MPIRUN)
  set(mpirun ${MPIRUN})
  add_dependencies(${program} runnel_mpi)
endif()

add_executable(rank_program ${CMAKE_CURRENT_LIST_DIR}/rank_program.cc)
set_target_properties(rank_program PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(rank_program PRIVATE test_dependencies)
add_dependencies(${program} rank_program)
set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/ranks_test.cc PROPERTIES COMPILE_DEFINITIONS
                            "MPIRUN=\"${mpirun}\";RANK_PROGRAM=\"${CMAKE_CURRENT_BINARY_DIR}/rank_program\"")
