option(RUNNEL_CUDA "Build the GPU module if CUDA 13 and cuDNN 9 are installed" ON)
if(RUNNEL_CUDA)
  find_package(CUDAToolkit 13 QUIET)
  find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  find_library(CUDNN_LIBRARY cudnn HINTS ${CUDAToolkit_LIBRARY_DIR})
endif()
if(NOT RUNNEL_CUDA OR NOT CUDAToolkit_FOUND OR NOT CUDNN_INCLUDE_DIR OR NOT CUDNN_LIBRARY)
  message(STATUS "Not building librunnel_cuda.so, which needs CUDA 13 and cuDNN 9")
  return()
endif()

# Nothing links to it but its tests: librunnel loads it when a session asks for a GPU.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(runnel_cuda SHARED ${sources})
target_include_directories(runnel_cuda SYSTEM PRIVATE ${CUDNN_INCLUDE_DIR})
target_link_libraries(runnel_cuda
  PUBLIC runnel runnel_internal CUDA::cudart
  PRIVATE CUDA::nvrtc CUDA::cublasLt ${CUDNN_LIBRARY} ${FARMHASH_LIBRARY} ${CMAKE_DL_LIBS})
# It only describes work, which the GPU does.
target_compile_options(runnel_cuda PRIVATE $<$<CONFIG:Release>:-O1>)
# The driver's library is absent where there is no GPU, and nothing here calls it directly.
target_link_options(runnel_cuda PRIVATE LINKER:--as-needed)
set_target_properties(runnel_cuda PROPERTIES BUILD_RPATH_USE_ORIGIN ON INSTALL_RPATH $ORIGIN)
