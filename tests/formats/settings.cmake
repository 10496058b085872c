# The tests write graphs as text, and compress files of their own.
find_package(Protobuf REQUIRED)
find_package(ZLIB REQUIRED)
target_link_libraries(${program} PRIVATE protobuf::libprotobuf ZLIB::ZLIB)
pkg_check_modules(lmdb REQUIRED IMPORTED_TARGET lmdb)
target_link_libraries(${program} PRIVATE PkgConfig::lmdb)
