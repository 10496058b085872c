find_package(Eigen3 REQUIRED NO_MODULE)
get_target_property(eigen_folders Eigen3::Eigen INTERFACE_INCLUDE_DIRECTORIES)
list(TRANSFORM eigen_folders PREPEND -isystem)
set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/schur.cc TARGET_DIRECTORY runnel_ops
                            PROPERTIES COMPILE_OPTIONS "${eigen_folders}")
