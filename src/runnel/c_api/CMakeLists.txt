file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(tensorflow SHARED ${sources})
target_include_directories(tensorflow PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(tensorflow PRIVATE runnel runnel_internal)
target_precompile_headers(tensorflow REUSE_FROM runnel_base)

set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(tensorflow PRIVATE LINKER:--version-script=${exports} LINKER:-Bsymbolic-functions)
set_target_properties(tensorflow PROPERTIES
  SOVERSION 2 LINK_DEPENDS ${exports} BUILD_RPATH_USE_ORIGIN ON INSTALL_RPATH $ORIGIN)

# TensorFlow is two libraries, and clients' link lines name both. This one is empty.
file(CONFIGURE OUTPUT framework.cc CONTENT "")
add_library(tensorflow_framework SHARED ${CMAKE_CURRENT_BINARY_DIR}/framework.cc)
set_target_properties(tensorflow_framework PROPERTIES SOVERSION 2)
add_dependencies(tensorflow tensorflow_framework)
