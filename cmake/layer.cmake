# The include paths and libraries of all code inside the project.
add_library(runnel_internal INTERFACE)
target_include_directories(runnel_internal INTERFACE include src ${RUNNEL_GENERATED_DIR})
target_link_libraries(runnel_internal INTERFACE fmt::fmt Threads::Threads)

# Parsing these is a third of the time that a typical file takes. None is the project's own, so they never go stale.
set(RUNNEL_COMMON_HEADERS
    <algorithm> <array> <atomic> <chrono> <cmath> <complex> <functional> <map> <memory> <mutex> <numeric> <optional>
    <set> <span> <string> <unordered_map> <variant> <vector> <fmt/core.h>)

# runnel_layer(NAME [LIBRARIES...]): compiles the sources below the current folder into librunnel, as runnel_NAME.
function(runnel_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
  add_library(runnel_${name} OBJECT ${sources})
  target_link_libraries(runnel_${name} PUBLIC runnel_internal ${ARGN})
  target_link_libraries(runnel PRIVATE runnel_${name})
  if(name STREQUAL base)
    target_precompile_headers(runnel_base PRIVATE ${RUNNEL_COMMON_HEADERS})
  else()
    target_precompile_headers(runnel_${name} REUSE_FROM runnel_base)
  endif()
  # The typed API's headers are written by the build, for `graph` and the layers after it.
  if(TARGET runnel_api)
    add_dependencies(runnel_${name} runnel_api)
  endif()
endfunction()
