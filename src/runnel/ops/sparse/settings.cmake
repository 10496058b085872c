find_path(EIGEN_INCLUDE_DIR Eigen/OrderingMethods PATH_SUFFIXES eigen3 REQUIRED)
set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/minimum_degree.cc TARGET_DIRECTORY runnel_ops
  PROPERTIES COMPILE_OPTIONS "-isystem;${EIGEN_INCLUDE_DIR}")
