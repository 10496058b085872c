# The program is a host with messages of its own in package `tensorflow`, in files that have TensorFlow's names.
find_package(Protobuf REQUIRED)
set(host_dir ${CMAKE_CURRENT_BINARY_DIR}/guest)
set(host_schema ${CMAKE_CURRENT_SOURCE_DIR}/guest/graph.proto)
set(host_messages ${host_dir}/tensorflow/core/framework/graph.pb)
add_custom_command(
  OUTPUT ${host_messages}.cc ${host_messages}.h
  COMMAND ${CMAKE_COMMAND} -E make_directory ${host_dir}
  COMMAND protobuf::protoc --proto_path=tensorflow/core/framework=${CMAKE_CURRENT_SOURCE_DIR}/guest
          --cpp_out=${host_dir} ${host_schema}
  DEPENDS ${host_schema})

# Turkish has a decimal comma, and also a capital I whose small letter is not i.
add_custom_command(
  OUTPUT ${host_dir}/tr_TR/LC_NUMERIC
  COMMAND ${CMAKE_COMMAND} -E make_directory ${host_dir}
  COMMAND localedef -i tr_TR -f ISO-8859-9 ${host_dir}/tr_TR)

target_sources(${program} PRIVATE ${host_messages}.cc ${host_dir}/tr_TR/LC_NUMERIC)
target_include_directories(${program} SYSTEM PRIVATE ${host_dir})
target_link_libraries(${program} PRIVATE tensorflow protobuf::libprotobuf)
set_target_properties(${program} PROPERTIES ENABLE_EXPORTS ON)
add_dependencies(${program} runnel_cli)
target_compile_definitions(${program} PRIVATE
  LOCALE_FOLDER="${host_dir}" NM_COMMAND="${CMAKE_NM}" RUNNEL_COMMAND="$<TARGET_FILE:runnel_cli>"
  RUNNEL_LIBRARY="$<TARGET_FILE:runnel>" TENSORFLOW_LIBRARY="$<TARGET_FILE:tensorflow>")

# An emulated CPU that has only what the architecture began with stops at any later instruction.
find_program(QEMU_COMMAND qemu-${CMAKE_SYSTEM_PROCESSOR})
if(QEMU_COMMAND AND NOT CMAKE_BUILD_TYPE STREQUAL Sanitize)
  add_test(NAME oldest_cpu
           COMMAND ${QEMU_COMMAND} -cpu $<IF:$<STREQUAL:${CMAKE_SYSTEM_PROCESSOR},x86_64>,qemu64,cortex-a53>
                   $<TARGET_FILE:${program}> --gtest_filter=AnyCpu.*)
endif()
