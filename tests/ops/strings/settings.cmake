target_link_libraries(${program} PRIVATE ${re2_LINK_LIBRARIES})
