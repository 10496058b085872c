# The imported target would add -pthread, and so rule out the precompiled header.
pkg_check_modules(re2 REQUIRED re2)
target_link_libraries(${program} PRIVATE ${re2_LINK_LIBRARIES})
