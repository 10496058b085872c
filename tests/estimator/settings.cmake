# The recovery tests kill this program.
add_executable(killed_training estimator/killed_training.cc)
target_link_libraries(killed_training PRIVATE test_support)
target_precompile_headers(killed_training REUSE_FROM test_support)
set_target_properties(killed_training PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_dependencies(${program} killed_training)
set_source_files_properties(estimator/recovery_test.cc PROPERTIES
                            COMPILE_DEFINITIONS KILLED_TRAINING="${CMAKE_CURRENT_BINARY_DIR}/killed_training")
