find_package(Protobuf REQUIRED)
find_package(Snappy REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(isal REQUIRED IMPORTED_TARGET GLOBAL libisal)
pkg_check_modules(sqlite REQUIRED IMPORTED_TARGET GLOBAL sqlite3)

# The schemas are known to protobuf as runnel/proto/*.proto, so that they cannot clash with a host's.
file(GLOB schemas CONFIGURE_DEPENDS proto/*.proto)
foreach(schema ${schemas})
  cmake_path(GET schema STEM name)
  list(APPEND message_sources ${RUNNEL_GENERATED_DIR}/runnel/proto/${name}.pb.cc)
  list(APPEND message_headers ${RUNNEL_GENERATED_DIR}/runnel/proto/${name}.pb.h)
endforeach()
add_custom_command(
  OUTPUT ${message_sources} ${message_headers}
  COMMAND ${CMAKE_COMMAND} -E make_directory ${RUNNEL_GENERATED_DIR}
  COMMAND protobuf::protoc --proto_path=runnel/proto=${CMAKE_CURRENT_SOURCE_DIR}/proto --cpp_out=${RUNNEL_GENERATED_DIR}
          ${schemas}
  DEPENDS ${schemas})

set(described ${RUNNEL_GENERATED_DIR}/runnel/proto/described)
add_custom_command(
  OUTPUT ${described}.inc
  COMMAND ${CMAKE_COMMAND} -E make_directory ${RUNNEL_GENERATED_DIR}/runnel/proto
  COMMAND protobuf::protoc --proto_path=${CMAKE_CURRENT_SOURCE_DIR} --descriptor_set_out=${described}.pb described.proto
  COMMAND ${CMAKE_COMMAND} -Dinput=${described}.pb -Doutput=${described}.inc -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  DEPENDS described.proto ${PROJECT_SOURCE_DIR}/cmake/embed.cmake)

runnel_layer(formats protobuf::libprotobuf Snappy::snappy ZLIB::ZLIB PkgConfig::isal PkgConfig::sqlite)
target_sources(runnel_formats PRIVATE ${message_sources} ${message_headers} ${described}.inc)
# Clang refuses a precompiled header that was made without optimization.
set_source_files_properties(${message_sources} PROPERTIES COMPILE_OPTIONS -O1 SKIP_PRECOMPILE_HEADERS ON)
