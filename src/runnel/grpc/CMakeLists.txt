option(RUNNEL_GRPC "Build the module behind the Rpc ops if gRPC is installed" ON)
if(RUNNEL_GRPC)
  pkg_check_modules(grpc QUIET IMPORTED_TARGET GLOBAL grpc++)
endif()
if(NOT RUNNEL_GRPC OR NOT grpc_FOUND)
  message(STATUS "Not building librunnel_grpc.so, which needs gRPC")
  return()
endif()

# Nothing links to it: librunnel loads it when an Rpc op first runs.
add_library(runnel_grpc MODULE client.cc)
target_link_libraries(runnel_grpc PRIVATE runnel_internal PkgConfig::grpc)
# It only passes messages on.
target_compile_options(runnel_grpc PRIVATE $<$<CONFIG:Release>:-O1>)
target_link_options(runnel_grpc PRIVATE LINKER:--as-needed)
set_target_properties(runnel_grpc PROPERTIES CXX_VISIBILITY_PRESET hidden)
install(TARGETS runnel_grpc LIBRARY DESTINATION lib OPTIONAL)
