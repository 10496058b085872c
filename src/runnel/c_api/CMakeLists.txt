file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(runnel_c_api OBJECT ${sources})
target_link_libraries(runnel_c_api PUBLIC runnel runnel_internal)
target_precompile_headers(runnel_c_api REUSE_FROM runnel_base)

set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
file(CONFIGURE OUTPUT framework.cc CONTENT "")

# libtensorflow.so.MAJOR, from the objects that both versions share and the sources in the folder vMAJOR.
function(add_tensorflow_library name major)
  file(GLOB sources CONFIGURE_DEPENDS v${major}/*.cc)
  add_library(${name} SHARED ${sources})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(${name} PRIVATE runnel_c_api)
  target_precompile_headers(${name} REUSE_FROM runnel_base)
  target_link_options(${name} PRIVATE LINKER:--version-script=${exports} LINKER:-Bsymbolic-functions)
  set_target_properties(${name} PROPERTIES LINK_DEPENDS ${exports} BUILD_RPATH_USE_ORIGIN ON INSTALL_RPATH $ORIGIN)

  # TensorFlow is two libraries, and clients' link lines name both. This one is empty.
  add_library(${name}_framework SHARED ${CMAKE_CURRENT_BINARY_DIR}/framework.cc)
  add_dependencies(${name} ${name}_framework)
endfunction()

add_tensorflow_library(tensorflow 2)
set_target_properties(tensorflow tensorflow_framework PROPERTIES SOVERSION 2)
add_library(runnel::tensorflow ALIAS tensorflow)

# A suffix in place of a SOVERSION gives the soname without a second libtensorflow.so.
add_tensorflow_library(tensorflow1 1)
set_target_properties(tensorflow1 PROPERTIES OUTPUT_NAME tensorflow SUFFIX .so.1)
set_target_properties(tensorflow1_framework PROPERTIES OUTPUT_NAME tensorflow_framework SUFFIX .so.1)

# With this folder first on its search path, a link line that says -ltensorflow gets version 1.
set(links ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/tensorflow1)
file(MAKE_DIRECTORY ${links})
foreach(library libtensorflow libtensorflow_framework)
  file(CREATE_LINK ../${library}.so.1 ${links}/${library}.so SYMBOLIC)
endforeach()
