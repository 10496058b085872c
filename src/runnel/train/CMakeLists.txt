find_package(Protobuf REQUIRED)

runnel_layer(train protobuf::libprotobuf)
# For the headers that protoc writes.
add_dependencies(runnel_train runnel_formats)
