pkg_check_modules(re2 REQUIRED re2)
find_library(FARMHASH_LIBRARY farmhash REQUIRED)
# These two are not linked: SipHash is all in its header, and ICU is loaded on first use.
find_path(HIGHWAYHASH_INCLUDE_DIR highwayhash/sip_hash.h REQUIRED)
find_path(ICU_INCLUDE_DIR unicode/ucnv.h REQUIRED)

target_include_directories(runnel_ops SYSTEM PRIVATE ${HIGHWAYHASH_INCLUDE_DIR} ${ICU_INCLUDE_DIR})
target_link_libraries(runnel_ops PUBLIC ${re2_LINK_LIBRARIES} ${FARMHASH_LIBRARY} ${CMAKE_DL_LIBS})
