option(RUNNEL_MPI "Build the module for jobs of many ranks if MPI is installed" ON)
if(RUNNEL_MPI)
  pkg_check_modules(OPEN_MPI QUIET IMPORTED_TARGET ompi-c pmix>=4)
endif()
if(NOT RUNNEL_MPI OR NOT OPEN_MPI_FOUND)
  message(STATUS "Not building librunnel_mpi.so, which needs Open MPI and PMIx")
  return()
endif()

# Nothing links to it: librunnel loads it when a collective reaches another rank.
add_library(runnel_mpi SHARED launcher.cc mpi_transport.cc)
target_compile_definitions(runnel_mpi PRIVATE OMPI_SKIP_MPICXX)
target_link_libraries(runnel_mpi PRIVATE runnel runnel_internal PkgConfig::OPEN_MPI)
set_target_properties(runnel_mpi PROPERTIES BUILD_RPATH_USE_ORIGIN ON INSTALL_RPATH $ORIGIN)
