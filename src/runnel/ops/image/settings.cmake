find_package(JPEG REQUIRED)
find_package(GIF REQUIRED)
find_library(SPNG_LIBRARY spng REQUIRED)
target_link_libraries(runnel_ops PUBLIC JPEG::JPEG GIF::GIF ${SPNG_LIBRARY})
