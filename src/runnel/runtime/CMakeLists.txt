find_library(FARMHASH_LIBRARY farmhash REQUIRED)

runnel_layer(runtime ${FARMHASH_LIBRARY} ${CMAKE_DL_LIBS})
