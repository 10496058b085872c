find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)
target_include_directories(runnel_ops SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
