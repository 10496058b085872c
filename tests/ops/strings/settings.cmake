target_link_libraries(${program} PRIVATE PkgConfig::re2)
