find_package(Protobuf REQUIRED)

runnel_layer(variables protobuf::libprotobuf)
# For the headers that protoc writes.
add_dependencies(runnel_variables runnel_formats)
