find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
pkg_check_modules(zip REQUIRED IMPORTED_TARGET GLOBAL libzip)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
add_library(runnel_commands STATIC ${sources})
target_link_libraries(runnel_commands PUBLIC runnel_self_test nlohmann_json::nlohmann_json PkgConfig::zip)

add_library(runnel_main OBJECT main.cc)
target_link_libraries(runnel_main PRIVATE runnel_commands CLI11::CLI11)
# The linker keeps the first copy of each inline function, so those of main.cc, which are not optimized, come last.
add_executable(runnel_cli $<TARGET_OBJECTS:runnel_commands> $<TARGET_OBJECTS:runnel_main>)
target_link_libraries(runnel_cli PRIVATE runnel_commands)
set_target_properties(runnel_cli PROPERTIES OUTPUT_NAME runnel BUILD_RPATH_USE_ORIGIN ON INSTALL_RPATH $ORIGIN/../lib)
# CLI11 is slow to optimize, and runs once.
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O0 COMPILE_DEFINITIONS RUNNEL_VERSION="${PROJECT_VERSION}")
