pkg_check_modules(lmdb REQUIRED IMPORTED_TARGET lmdb)
target_link_libraries(${program} PRIVATE PkgConfig::lmdb)
