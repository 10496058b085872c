find_package(CLI11 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(runnel_cli ${sources})
target_link_libraries(runnel_cli PRIVATE runnel runnel_internal CLI11::CLI11)
set_target_properties(runnel_cli PROPERTIES OUTPUT_NAME runnel BUILD_RPATH_USE_ORIGIN ON INSTALL_RPATH $ORIGIN/../lib)
# CLI11 is slow to optimize, and runs once.
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O0 COMPILE_DEFINITIONS RUNNEL_VERSION="${PROJECT_VERSION}")
