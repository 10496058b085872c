# The include paths and libraries of all code inside the project.
add_library(runnel_internal INTERFACE)
target_include_directories(runnel_internal INTERFACE include src ${RUNNEL_GENERATED_DIR})
target_link_libraries(runnel_internal INTERFACE fmt::fmt Threads::Threads)

# runnel_layer(NAME [LIBRARIES...]): compiles the sources below the current folder into librunnel, as runnel_NAME.
function(runnel_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
  add_library(runnel_${name} OBJECT ${sources})
  target_link_libraries(runnel_${name} PUBLIC runnel_internal ${ARGN})
  target_link_libraries(runnel PRIVATE runnel_${name})
  # The typed API's headers are written by the build, for `graph` and the layers after it.
  if(TARGET runnel_api)
    add_dependencies(runnel_${name} runnel_api)
  endif()
endfunction()
