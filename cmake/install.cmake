# What `cmake --install` and CPack deliver. The libraries find each other, and the command finds them, by relative paths.

include(CMakePackageConfigHelpers)

install(TARGETS runnel tensorflow tensorflow_framework tensorflow1 tensorflow1_framework runnel_cli
        LIBRARY DESTINATION lib RUNTIME DESTINATION bin)
install(DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/tensorflow1 DESTINATION lib)
if(TARGET runnel_mpi)
  install(TARGETS runnel_mpi LIBRARY DESTINATION lib OPTIONAL)
endif()
if(TARGET runnel_cuda)
  install(TARGETS runnel_cuda LIBRARY DESTINATION lib OPTIONAL)
endif()
install(DIRECTORY include/ DESTINATION include)
install(DIRECTORY ${RUNNEL_GENERATED_DIR}/runnel/api DESTINATION include/runnel FILES_MATCHING PATTERN *.h)
install(FILES LICENSE DESTINATION share/doc/runnel RENAME copyright)

set(package_dir ${PROJECT_BINARY_DIR}/package)
configure_package_config_file(cmake/runnel-config.cmake.in ${package_dir}/runnel-config.cmake
                              INSTALL_DESTINATION lib/cmake/runnel)
write_basic_package_version_file(${package_dir}/runnel-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${package_dir}/runnel-config.cmake ${package_dir}/runnel-config-version.cmake
        DESTINATION lib/cmake/runnel)

function(install_pkg_config name version description requires flags)
  configure_file(cmake/library.pc.in ${package_dir}/${name}.pc @ONLY)
  install(FILES ${package_dir}/${name}.pc DESTINATION lib/pkgconfig)
endfunction()
install_pkg_config(runnel ${PROJECT_VERSION} "TensorFlow's ops and models in C++20" fmt "${RUNNEL_PKG_CONFIG_FLAGS}")
# Clients ask for a version of TensorFlow, so this is the one that TF_Version gives.
install_pkg_config(tensorflow 2.19.1 "TensorFlow's C API, as Runnel implements it" "" "")

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ DEB)
  set(CPACK_PACKAGE_CONTACT "The Runnel maintainers")
  set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Runs TensorFlow's ops and models, from C++ or through TensorFlow's C API")
  set(CPACK_PACKAGE_DIRECTORY ${package_dir})
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_DEPENDS libfmt-dev)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  include(CPack)
endif()
