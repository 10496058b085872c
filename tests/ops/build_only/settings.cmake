target_link_libraries(${program} PRIVATE tensorflow)
