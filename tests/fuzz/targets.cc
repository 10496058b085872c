#include "fuzz/targets.h"

#include <array>

#include "fuzz/seeds.h"
#include "runnel/base/memory_folder.h"
#include "runnel/data/loaders.h"
#include "runnel/formats/byte_stream.h"
#include "runnel/formats/checkpoint_v1.h"
#include "runnel/formats/csv.h"
#include "runnel/formats/example.h"
#include "runnel/formats/graph_def.h"
#include "runnel/formats/npy.h"
#include "runnel/formats/tfrecord.h"
#include "runnel/graph/call.h"
#include "runnel/runtime/eager.h"
#include "runnel/runtime/saved_model.h"

/// Takes the place of ISA-L's function in this program. All bytes then have one checksum, both when the seeds are
/// written and when they are read, so a mutated file gets as far as one whose checksums were made to fit.
extern "C" unsigned int crc32_iscsi(unsigned char* /*bytes*/, int /*count*/, unsigned int before) { return before; }

namespace runnel {
namespace {

using Texts = std::vector<std::string>;
using DTypes = std::vector<DType>;

Tensor tensor_of(const Texts& texts) { return Tensor::from<std::string>(texts, {std::ssize(texts)}); }

Texts parts_of(std::string_view bytes) {
  Texts parts;
  for (size_t end = 0; (end = bytes.find(part_separator)) != std::string_view::npos;) {
    parts.emplace_back(bytes.substr(0, end));
    bytes.remove_prefix(end + part_separator.size());
  }
  parts.emplace_back(bytes);
  return parts;
}

std::string add_file(MemoryFolder& folder, std::string_view name, std::string_view bytes) {
  folder.add_borrowed(name, bytes);
  return join_path(folder.path(), name);
}

Results run_op(std::string_view name, std::initializer_list<Tensor> inputs, Attrs attrs = {}) {
  static Eager eager({.threads = 1});
  std::vector<AnyOperand> operands;
  for (const Tensor& input : inputs) operands.push_back(eager.constant(input));
  return apply_op(name, operands, std::move(attrs));
}

/// A function's body is read only when it is asked for, so this asks for each that a node names.
Tensor read_graph(std::string_view bytes) {
  Graph graph;
  import_graph_def(graph, bytes);
  for (int id = 0; id < graph.node_count(); ++id) {
    for (const auto& [name, value] : graph.node(id).attrs) {
      if (const auto* function = std::get_if<FunctionName>(&value.storage())) graph.function(*function);
    }
  }
  return graph.operand("c").endpoint().node->attrs.get<Tensor>("value");
}

/// Nothing of the model runs, since its initializer may rightly loop for ever. Looking for missing ops lowers it.
Tensor read_model(std::string_view bytes) {
  const char* name = bytes.starts_with("meta") ? "saved_model.pbtxt" : "saved_model.pb";
  const SavedModel model = SavedModel::from_bytes({{name, bytes}}, {.session = {.threads = 1}, .initialize = false});
  model.variables();
  for (const ModelSignature& signature : model.signatures()) model.missing_ops(signature.key);
  Texts keys;
  for (const ModelTensor& output : model.signature().outputs) keys.push_back(output.key);
  return tensor_of(keys);
}

Tensor read_checkpoint(std::string_view bytes) {
  const Texts files = parts_of(bytes);
  MemoryFolder folder;
  add_file(folder, "saved.index", files.front());
  add_file(folder, "saved.data-00000-of-00001", files.back());
  const CheckpointReader reader(join_path(folder.path(), "saved"));
  reader.read_all(reader.names());
  reader.read("value", parse_tensor_slice("2 3 -:1,2"));
  return reader.read("value");
}

Tensor read_v1_checkpoint(std::string_view bytes) {
  MemoryFolder folder;
  const std::string path = add_file(folder, "saved", bytes);
  const V1CheckpointReader reader(path, std::span(&path, 1));
  for (const std::string& name : reader.names()) reader.read(name);
  reader.read("value", parse_tensor_slice("2 3 -:1,2"));
  return reader.read("value");
}

Tensor read_records(std::string_view bytes) {
  MemoryFolder folder;
  const std::string path = add_file(folder, "records", bytes);
  TFRecordReader reader(path, tfrecord_compression(path));
  reader.skip(2);
  reader.seek(0);
  Texts records;
  for (const std::string_view record : reader) records.emplace_back(record);
  return tensor_of(records);
}

Tensor read_example(std::string_view bytes) {
  const Example example = Example::parse(bytes);
  const std::string written = example.serialize();
  if (Example::parse(written).serialize() != written) throw Internal("the example does not read back as it was");
  Texts names;
  for (const auto& feature : example.features()) names.push_back(feature.first);
  return tensor_of(names);
}

/// "words" is sparse, "pair" dense, "floats" padded and "ids" ragged. It gives "pair".
Tensor parse_examples(std::string_view bytes) {
  return run_op("ParseExampleV2",
                {tensor_of(parts_of(bytes)), tensor_of({}), tensor_of({"words"}), tensor_of({"pair", "floats"}),
                 tensor_of({"ids"}), tensor<int64_t>({8, 9}), scalar(0.0F)},
                {{"num_sparse", 1},
                 {"sparse_types", DTypes{DType::string}},
                 {"dense_shapes", std::vector{Shape{2}, Shape{unknown, 2}}},
                 {"ragged_value_types", DTypes{DType::int64}},
                 {"ragged_split_types", DTypes{DType::int32}}})
      .outputs[3]
      .tensor();
}

/// The context and the steps each have sparse, dense and ragged features. It gives the steps of "pair".
Tensor parse_sequence_examples(std::string_view bytes) {
  const Tensor sparse = tensor_of({"words"});
  const Tensor dense = tensor_of({"pair"});
  return run_op("ParseSequenceExampleV2",
                {tensor_of(parts_of(bytes)), tensor_of({}), sparse, dense, tensor_of({"ids"}), sparse, dense,
                 tensor_of({"floats"}), tensor<bool>({true}), tensor<int64_t>({8, 9})},
                {{"Ncontext_sparse", 1},
                 {"context_sparse_types", DTypes{DType::string}},
                 {"context_dense_shapes", std::vector{Shape{2}}},
                 {"context_ragged_value_types", DTypes{DType::int64}},
                 {"context_ragged_split_types", DTypes{DType::int64}},
                 {"Nfeature_list_sparse", 1},
                 {"feature_list_sparse_types", DTypes{DType::string}},
                 {"Nfeature_list_dense", 1},
                 {"feature_list_dense_types", DTypes{DType::int64}},
                 {"feature_list_dense_shapes", std::vector{Shape{2}}},
                 {"feature_list_ragged_value_types", DTypes{DType::float32}},
                 {"feature_list_ragged_split_types", DTypes{DType::int32}}})
      .outputs[9]
      .tensor();
}

/// Each without its line end. Bad ones are kept too.
Texts csv_records(const std::string& path, const CsvFormat& format) {
  ByteStream stream(path, Compression::none);
  CsvScanner scanner(format);
  Texts records;
  for (;;) {
    try {
      if (!scanner.next(stream)) return records;
    } catch (const InvalidArgument&) {  // NOLINT(bugprone-empty-catch): the scanner goes on after a bad record.
    }
    records.emplace_back(scanner.record().substr(0, scanner.record().find_last_not_of("\r\n") + 1));
  }
}

/// Scans the file in each dialect, decodes its records as a column of each type, and gives the last.
Tensor read_csv(std::string_view bytes) {
  MemoryFolder folder;
  const std::string path = add_file(folder, "table.csv", bytes);
  csv_records(path, {.uses_quotes = false, .selected = {1, 3}});
  csv_records(path, {.excluded = {0}, .is_lenient = true});
  return run_op("DecodeCSV", {tensor_of(csv_records(path, {})), tensor<int32_t>({0}), tensor<int64_t>({0}),
                              tensor<float>({0}), tensor<double>({0}), tensor_of({"none"})})
      .outputs[4]
      .tensor();
}

/// Finds the separator and the header for itself.
Tensor read_table(std::string_view bytes) {
  MemoryFolder folder;
  return data::load_csv(add_file(folder, "table.csv", bytes), {.label = "y", .missing = 0}).samples.inputs;
}

Tensor read_wav(std::string_view bytes) {
  const Tensor file = scalar(std::string(bytes));
  run_op("DecodeWav", {file}, {{"desired_channels", 3}, {"desired_samples", 5}});
  return run_op("DecodeWav", {file}).outputs[0].tensor();
}

Tensor read_bmp(std::string_view bytes) {
  if (!bytes.starts_with("BM")) throw InvalidArgument("the op would hand any other image to a library");
  const Tensor file = scalar(std::string(bytes));
  for (const int channels : {3, 4}) run_op("DecodeBmp", {file}, {{"channels", channels}});
  return run_op("DecodeBmp", {file}).outputs[0].tensor();
}

Tensor read_array(std::string_view bytes) {
  MemoryFolder folder;
  return read_npy(add_file(folder, "array.npy", bytes));
}

constexpr auto targets = std::to_array<FuzzTarget>({
    {.name = "binary_graph", .seeds = binary_graph_seeds, .read = read_graph, .may_ask_for_any_memory = true},
    {.name = "text_graph", .seeds = text_graph_seeds, .read = read_graph, .may_ask_for_any_memory = true},
    {.name = "saved_model", .seeds = saved_model_seeds, .read = read_model, .may_ask_for_any_memory = true},
    {.name = "checkpoint", .seeds = checkpoint_seeds, .read = read_checkpoint, .may_ask_for_any_memory = true},
    {.name = "v1_checkpoint", .seeds = v1_checkpoint_seeds, .read = read_v1_checkpoint},
    {.name = "tfrecord", .seeds = tfrecord_seeds, .read = read_records},
    {.name = "example", .seeds = example_seeds, .read = read_example},
    {.name = "parse_example", .seeds = example_batch_seeds, .read = parse_examples},
    {.name = "parse_sequence_example", .seeds = sequence_example_batch_seeds, .read = parse_sequence_examples},
    {.name = "csv", .seeds = csv_seeds, .read = read_csv},
    {.name = "table", .seeds = table_seeds, .read = read_table},
    {.name = "wav", .seeds = wav_seeds, .read = read_wav},
    {.name = "bmp", .seeds = bmp_seeds, .read = read_bmp},
    {.name = "npy", .seeds = npy_seeds, .read = read_array},
});

}  // namespace

std::span<const FuzzTarget> fuzz_targets() { return targets; }

void read_or_refuse(const FuzzTarget& target, std::string_view bytes) try {
  target.read(bytes);
} catch (const Error& error) {
  if (error.code() == Code::internal || error.code() == Code::unknown) throw;
  if (error.code() == Code::resource_exhausted && !target.may_ask_for_any_memory) throw;
}

}  // namespace runnel
