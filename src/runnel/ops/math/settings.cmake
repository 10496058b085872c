# Only headers are used: Eigen's special functions, and Boost's table of Sobol direction numbers.
find_path(EIGEN_INCLUDE_DIR unsupported/Eigen/SpecialFunctions PATH_SUFFIXES eigen3 REQUIRED)
find_path(BOOST_INCLUDE_DIR boost/random/detail/sobol_table.hpp REQUIRED)
set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/special_functions.cc TARGET_DIRECTORY runnel_ops
  PROPERTIES COMPILE_OPTIONS "-isystem;${EIGEN_INCLUDE_DIR}")
set_source_files_properties(${CMAKE_CURRENT_LIST_DIR}/sobol_ops.cc TARGET_DIRECTORY runnel_ops
  PROPERTIES COMPILE_OPTIONS -idirafter${BOOST_INCLUDE_DIR})
