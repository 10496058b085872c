# The libFuzzer program, for the preset `fuzz`. Other builds get test_fuzz, through settings.cmake.

# Clang does not define the macro by which GCC announces AddressSanitizer.
set(checks -O1 -g1 -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize=vptr -fno-sanitize-recover=all
           -D__SANITIZE_ADDRESS__)

# Only the readers, and what they build on, are instrumented. The rest would triple the build, and libFuzzer would scan
# its counters after every input. test_reliability tries those ops under the sanitizers.
function(instrument layer)
  get_target_property(sources runnel_${layer} SOURCES)
  list(JOIN ARGN | stems)
  list(FILTER sources INCLUDE REGEX "/(${stems})(\\.pb)?\\.cc$")
  set_property(SOURCE ${sources} TARGET_DIRECTORY runnel_${layer} APPEND PROPERTY COMPILE_OPTIONS ${checks})
  set_property(SOURCE ${sources} TARGET_DIRECTORY runnel_${layer} PROPERTY SKIP_PRECOMPILE_HEADERS ON)
endfunction()
instrument(base block_cache file memory memory_folder)
instrument(tensor dtype shape tensor)
instrument(graph attrs graph inference node shape_context signature)
instrument(formats bulk_reading byte_stream checkpoint checkpoint_v1 csv deflate example graph graph_import
           messages meta_graph model node_import npy raw_bytes sorted_table tensor_slice text_format tfrecord)
instrument(ops audio_ops codecs csv_columns decode_ops example_batch example_features example_ops
           sequence_example_ops text_decoding_ops variant_coding)
instrument(runtime model_folder saved_model)
instrument(data data_files table_loader text_table)

add_executable(fuzzer fuzzer.cc seeds.cc targets.cc ../support/test_files.cc)
target_include_directories(fuzzer PRIVATE ..)
target_link_options(fuzzer PRIVATE -fsanitize=address,undefined,fuzzer)
target_link_libraries(fuzzer PRIVATE runnel runnel_internal)
# It shares the objects of `base` and `tensor`.
target_link_options(generate_api PRIVATE -fsanitize=address,undefined)
