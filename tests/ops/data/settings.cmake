target_link_libraries(${program} PRIVATE PkgConfig::lmdb)
