#include "fuzz/seeds.h"

#include "runnel/base/file.h"
#include "runnel/formats/checkpoint_files.h"
#include "runnel/formats/checkpoint_v1.h"
#include "runnel/formats/example.h"
#include "runnel/formats/graph_def.h"
#include "runnel/formats/npy.h"
#include "runnel/formats/npy_source.h"
#include "runnel/formats/raw_bytes.h"
#include "runnel/formats/tfrecord.h"
#include "runnel/ops/signal/wav.h"
#include "support/test_files.h"

namespace runnel {
namespace {

Tensor matrix() { return tensor<float>({{1, 2, 3}, {4, 5, 6}}); }
Tensor words() { return tensor<std::string>({"one", "", "three"}); }
Tensor huge_but_empty(DType dtype) { return Tensor(dtype, {0, int64_t{1} << 40}); }

std::string joined(const std::string& first, const std::string& second) {
  return first + std::string(part_separator) + second;
}

/// Each graph has these nodes, and gives the value of "c".
constexpr std::string_view graph_start = R"(
versions { producer: 1000 }
node { name: 'x' op: 'Placeholder' attr { key: 'dtype' value { type: DT_FLOAT } }
       attr { key: 'shape' value { shape { dim { size: -1 } dim { size: 3 } } } } }
node { name: 'c' op: 'Const' attr { key: 'dtype' value { type: DT_INT32 } }
       attr { key: 'value' value { tensor { dtype: DT_INT32 tensor_shape { dim { size: 2 } } int_val: 3 } } } }
)";

constexpr std::string_view shape_nodes = R"(
node { name: 'size' op: 'Shape' input: 'x' device: '/cpu:0' }
node { name: 'sum' op: 'AddV2' input: ['size', 'c'] }
node { name: 'filled' op: 'Fill' input: ['c', 'rank'] }
node { name: 'rank' op: 'Rank' input: ['x', '^size'] }
node { name: 'square' op: 'Reshape' input: ['x', 'c'] attr { key: '_output_shapes' value { list { shape { } } } } }
node { name: 'rows' op: 'Unpack' input: 'square' attr { key: 'num' value { i: 3 } } }
node { name: 'y' op: 'Pack' input: ['rows:2', 'rows'] attr { key: 'axis' value { i: -1 } } }
)";

constexpr std::string_view constant_nodes = R"(
node { name: 'y' op: 'Neg' input: 'x'  # A comment.
  attr { key: '_text' value { tensor { dtype: DT_STRING tensor_shape { dim { size: 2 } } tensor_content: '\1\2xyz' } } }
  attr { key: '_same' value { tensor { dtype: DT_STRING tensor_shape { dim { size: 9 } } string_val: 'abc' } } }
  attr { key: '_none' value { tensor { dtype: DT_HALF tensor_shape { dim { size: 0 } dim { size: 1099511627776 } } } } }
  attr { key: '_many' value { list { tensor { dtype: DT_COMPLEX64 scomplex_val: [1, 2] } } } }
  attr { key: '_types' value { list { type: [DT_BOOL, DT_INT64_REF] } } }
  attr { key: '_list' value { tensor { dtype: DT_VARIANT variant_val {
    type_name: 'tensorflow::TensorList' metadata: '\0\1\377\377\377\377\377\377\377\377\377\1'
    tensors { dtype: DT_FLOAT float_val: 1 } } } } } }
)";

constexpr std::string_view loop_nodes = R"(
node { name: 'merge' op: 'Merge' input: ['enter', 'next'] }
node { name: 'enter' op: 'Enter' input: 'x' attr { key: 'frame_name' value { s: 'f' } } }
node { name: 'more' op: 'Const' input: '^merge' attr { key: 'dtype' value { type: DT_BOOL } }
       attr { key: 'value' value { tensor { dtype: DT_BOOL bool_val: false } } } }
node { name: 'cond' op: 'LoopCond' input: 'more' }
node { name: 'switch' op: 'Switch' input: ['merge', 'cond'] }
node { name: 'next' op: 'NextIteration' input: 'switch:1' }
node { name: 'y' op: 'Exit' input: 'switch' }
)";

constexpr std::string_view function_nodes = R"(
node { name: 'sum' op: 'Sums' input: ['x', 'x'] }
node { name: 'y' op: 'If' input: ['c', 'sum'] attr { key: 'Tout' value { list { type: DT_FLOAT } } }
       attr { key: 'then_branch' value { func { name: 'Twice' } } }
       attr { key: 'else_branch' value { func { name: 'Twice' } } } }
library {
  function {
    signature { name: 'Sums' input_arg { name: 'xs' type_attr: 'T' number_attr: 'N' }
                output_arg { name: 'sum' type_attr: 'T' }
                attr { name: 'T' type: 'type' } attr { name: 'N' type: 'int' default_value { i: 2 } } }
    node_def { name: 'add' op: 'AddN' input: 'xs' attr { key: 'N' value { placeholder: 'N' } } }
    node_def { name: 'effect' op: 'NoOp' input: '^add' }
    ret { key: 'sum' value: 'add:sum:0' } control_ret { key: 'done' value: 'effect' } }
  function {
    signature { name: 'Twice' input_arg { name: 'a' type: DT_FLOAT } output_arg { name: 'b' type: DT_FLOAT } }
    node_def { name: 'call' op: 'Sums' input: ['a', 'a'] }
    ret { key: 'b' value: 'call:sum' } }
  gradient { function_name: 'Twice' gradient_func: 'Sums' } }
)";

std::vector<std::vector<SavedTensor>> checkpoint_contents() {
  const auto row = [](int64_t index, const char* slice) {
    return SavedTensor{"value", matrix().rows(index, index + 1), parse_tensor_slice(slice)};
  };
  return {{{"value", matrix()}, {"copy", matrix()}, {"flag", scalar(true)}},
          {{"value", matrix()}, {"words", words()}, {"none", huge_but_empty(DType::string)}},
          {row(0, "2 3 0,1:-"), row(1, "2 3 1,1:0,3")}};
}

Example example() {
  return {{"pair", {1, 300}}, {"words", {"one", "two"}}, {"floats", {0.5F, 1.5F}}, {"ids", {-1, 0, 1 << 20}}};
}

std::string sequence_example() {
  Example message = example();
  for (const int step : {1, 2}) {
    message.add_step("pair", {step, 300}).add_step("words", "one").add_step("floats", 0.5F).add_step("ids", step);
  }
  return message.serialize();
}

std::string bmp_file(int32_t height, uint16_t bits, std::string_view rows) {
  constexpr uint32_t header_bytes = 54;
  std::string file = "BM";
  for (const uint32_t field : {header_bytes + static_cast<uint32_t>(rows.size()), 0U, header_bytes, 40U, 1U}) {
    append_little_endian(file, field);  // The last is the width.
  }
  append_little_endian(file, height);
  append_little_endian(file, uint16_t{1});
  append_little_endian(file, bits);
  file.resize(header_bytes);
  return file.append(rows);
}

std::string npy_file(char version, std::string_view dictionary, std::string_view elements) {
  std::string file = std::string(npy_magic) + version + '\0' + static_cast<char>(dictionary.size());
  return file.append(version == 1 ? 1 : 3, '\0').append(dictionary).append(elements);
}

}  // namespace

std::vector<Seed> text_graph_seeds() {
  std::vector<Seed> seeds;
  for (const std::string_view nodes : {shape_nodes, constant_nodes, loop_nodes, function_nodes}) {
    seeds.push_back({std::string(graph_start).append(nodes), tensor<int32_t>({3, 3})});
  }
  return seeds;
}

std::vector<Seed> binary_graph_seeds() {
  std::vector<Seed> seeds = text_graph_seeds();
  for (Seed& seed : seeds) {
    Graph graph;
    import_graph_def(graph, seed.bytes);
    seed.bytes = export_graph_def(graph);
  }
  return seeds;
}

std::vector<Seed> saved_model_seeds() {
  std::vector<Seed> seeds;
  for (const InitSpelling spelling : {InitSpelling::signature, InitSpelling::main_op, InitSpelling::legacy_init_op}) {
    const TempFolder folder;
    write_sample_model(folder.path(), spelling);
    seeds.push_back({read_file(folder / "saved_model.pb"), tensor<std::string>({"scaled"})});
  }
  for (const Seed& graph : text_graph_seeds()) {
    seeds.push_back({"meta_graphs { meta_info_def { tags: 'serve' } graph_def {" + graph.bytes + R"(}
      signature_def { key: 'serving_default' value { inputs { key: 'in' value { name: 'x:0' dtype: DT_FLOAT } }
                                                     outputs { key: 'out' value { name: 'y:0' dtype: DT_FLOAT } } } }
      collection_def { key: 'saved_model_assets' value { any_list { value {
        [type.googleapis.com/tensorflow.AssetFileDef] { tensor_info { name: 'c:0' } filename: 'a.txt' } } } } } })",
                     tensor<std::string>({"out"})});
  }
  return seeds;
}

std::vector<Seed> checkpoint_seeds() {
  const TempFolder folder;
  const std::string prefix = folder / "saved";
  std::vector<Seed> seeds;
  const auto add_written = [&] {
    seeds.push_back({joined(read_file(prefix + ".index"), read_file(shard_path(prefix, 0, 1))), matrix()});
  };
  std::vector<std::vector<SavedTensor>> contents = checkpoint_contents();
  Graph graph;
  import_graph_def(graph, std::string(graph_start).append(constant_nodes));
  contents.push_back({{"value", matrix()}, {"list", graph.find("y")->attrs.get<Tensor>("_list")}});
  for (const std::vector<SavedTensor>& tensors : contents) {
    write_checkpoint(prefix, tensors);
    add_written();
  }
  CheckpointBuilder compressed;
  compressed.add("value", matrix());
  compressed.add("values", words());
  compressed.write(prefix, /*compress_index=*/true);
  add_written();
  return seeds;
}

std::vector<Seed> v1_checkpoint_seeds() {
  const TempFolder folder;
  std::vector<Seed> seeds;
  for (const std::vector<SavedTensor>& tensors : checkpoint_contents()) {
    write_v1_checkpoint(folder / "saved", tensors);
    seeds.push_back({read_file(folder / "saved"), matrix()});
  }
  return seeds;
}

std::vector<Seed> tfrecord_seeds() {
  const TempFolder folder;
  const Tensor records = words();
  std::vector<Seed> seeds;
  for (const Compression compression : {Compression::none, Compression::zlib, Compression::gzip}) {
    TFRecordWriter writer(folder / "records", {.compression = compression});
    for (const std::string& record : records.values<std::string>()) writer.write(record);
    writer.close();
    seeds.push_back({read_file(folder / "records"), records});
  }
  return seeds;
}

std::vector<Seed> example_seeds() {
  const Tensor names = tensor<std::string>({"floats", "ids", "pair", "words"});
  return {{example().serialize(), names}, {sequence_example(), names}};
}

std::vector<Seed> example_batch_seeds() {
  const std::string unpacked_pair = bytes_field(3, number_field(1, 4) + number_field(1, 5));
  const std::string unpacked = bytes_field(1, bytes_field(1, bytes_field(1, "pair") + bytes_field(2, unpacked_pair)));
  return {{joined(example().serialize(), ""), tensor<int64_t>({{1, 300}, {8, 9}})},
          {joined(unpacked, example().serialize()), tensor<int64_t>({{4, 5}, {1, 300}})}};
}

std::vector<Seed> sequence_example_batch_seeds() {
  return {{joined(sequence_example(), ""), tensor<int64_t>({{{1, 300}, {2, 300}}, {{0, 0}, {0, 0}}})}};
}

std::vector<Seed> csv_seeds() {
  return {{"1,-2,0.5,1e-3,plain\n,,,,\n", tensor<std::string>({"plain", "none"})},
          {"\"7\", 9000000000 ,inf,-nan,\"a \"\"b\"\",\r\nc\"\r\n", tensor<std::string>({"a \"b\",\r\nc"})}};
}

std::vector<Seed> table_seeds() {
  const Tensor inputs = tensor<float>({{1, 0}, {-3, 0.5F}});
  return {{"a,y,\"b, \"\"c\"\"\"\n1,2,\n\n-3,4,5e-1\n", inputs},
          {"\xEF\xBB\xBFsep=;\r\nY;a;b;\r\n2; 1 ;0;\r\n4;-3;+.5;\r\n;;;\r\n", inputs}};
}

std::vector<Seed> wav_seeds() {
  const Tensor samples = tensor<float>({{0, 0.5F}, {-1, 0.25F}, {-0.5F, 0}});
  const std::string plain = encode_wav(samples, 8000, ThreadPool::serial());
  std::string with_notes = plain;
  with_notes.insert(plain.find("data"), std::string("LIST\4\0\0\0INFO", 12));
  return {{plain, samples}, {with_notes, samples}};
}

std::vector<Seed> bmp_seeds() {
  return {{bmp_file(2, 8, "a...b..."), tensor<uint8_t>({98, 97}).reshaped({2, 1, 1})},
          {bmp_file(-2, 24, "abc.def."), tensor<uint8_t>({99, 98, 97, 102, 101, 100}).reshaped({2, 1, 3})},
          {bmp_file(1, 32, "abcd"), tensor<uint8_t>({99, 98, 97, 100}).reshaped({1, 1, 4})}};
}

std::vector<Seed> npy_seeds() {
  using namespace std::string_view_literals;
  std::vector<Seed> seeds{
      {npy_file(2, "{'descr': '>i2', 'fortran_order': True, 'shape': (2L, 2L)}", "\0\1\0\2\0\3\0\4"sv),
       tensor<int16_t>({{1, 3}, {2, 4}})},
      {npy_file(3, "{'descr': '<U2', 'fortran_order': False, 'shape': (1,)}", "a\0\0\0\xe9\0\0\0"sv),
       tensor<std::string>({"aé"})}};
  const TempFolder folder;
  for (const Tensor& array : {matrix(), words(), scalar(true), huge_but_empty(DType::complex64)}) {
    write_npy(folder / "array.npy", array);
    seeds.push_back({read_file(folder / "array.npy"), array});
  }
  return seeds;
}

}  // namespace runnel
