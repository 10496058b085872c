#include "support/test_files.h"

#include <filesystem>

#include "runnel/base/file.h"
#include "runnel/formats/graph_def.h"
#include "runnel/formats/raw_bytes.h"

namespace runnel {
namespace {

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

template <class T>
std::string fixed(T value) {
  return std::string(as_text(std::as_bytes(std::span(&value, 1))));
}

std::string shape_message(const Shape& shape) {
  std::string message;
  for (const int64_t size : shape) message += bytes_field(2, number_field(1, size));
  return message;
}

std::string entry_start(DType dtype, const Shape& shape) {
  return number_field(1, static_cast<int>(dtype)) + bytes_field(2, shape_message(shape));
}

/// Appends a block to a table, and gives its handle.
std::string append_block(std::string& file, const std::map<std::string, std::string>& entries, bool compress) {
  std::string block;
  std::string_view previous;
  for (const auto& [key, value] : entries) {
    const size_t shared = std::ranges::mismatch(previous, key).in1 - previous.begin();
    block += varint(shared) + varint(key.size() - shared) + varint(value.size()) + key.substr(shared) + value;
    previous = key;
  }
  block += fixed(uint32_t{0}) + fixed(uint32_t{1});
  // The simplest Snappy stream is the size and then one literal, whose tag says that its length takes two bytes.
  std::string stored = compress ? varint(block.size()) + '\xf4' + fixed<uint16_t>(block.size() - 1) + block : block;
  std::string handle = varint(file.size()) + varint(stored.size());
  stored += static_cast<char>(compress);
  file += stored + fixed(masked_crc(crc32c(stored)));
  return handle;
}

void add_node(Graph& graph, const char* name, const char* op, std::initializer_list<const char*> inputs, Attrs attrs) {
  NodeSpec spec{.name = name, .op = &op_named(op), .attrs = std::move(attrs)};
  for (const char* input : inputs) spec.inputs.push_back(graph.operand(input).endpoint());
  graph.add(std::move(spec));
}

void add_variable(Graph& graph, const char* name, const char* read_name, DType dtype) {
  add_node(graph, name, "VarHandleOp", {}, {{"dtype", dtype}, {"shape", Shape()}, {"shared_name", name}});
  add_node(graph, read_name, "ReadVariableOp", {name}, {{"dtype", dtype}});
}

void add_text(Graph& graph, const char* name, const char* text, const Shape& shape) {
  add_node(graph, name, "Const", {}, {{"dtype", DType::string}, {"value", scalar<std::string>(text).reshaped(shape)}});
}

void build_sample_graph(Graph& graph) {
  const std::vector<DType> one_float{DType::float32};
  add_variable(graph, "scale", "read_scale", DType::float32);
  add_variable(graph, "words", "read_words", DType::string);
  add_variable(graph, "leftover", "read_leftover", DType::float32);
  add_node(graph, "image", "Placeholder", {}, {{"dtype", DType::float32}, {"shape", Shape{unknown, 2, 2, 1}}});
  add_node(graph, "scaled", "Mul", {"image", "read_scale"}, {});
  add_node(graph, "first_axis", "Const", {}, {{"dtype", DType::int32}, {"value", scalar(0)}});
  add_node(graph, "totals", "Sum", {"image", "first_axis"}, {});
  for (const char* name : {"a", "b"}) {
    add_node(graph, name, "Placeholder", {}, {{"dtype", DType::int32}, {"shape", Shape{unknown}}});
  }
  add_node(graph, "sum", "AddV2", {"a", "b"}, {});
  add_node(graph, "first_call", "PyFuncStateless", {"image"}, {{"token", "f"}, {"Tout", one_float}});
  add_node(graph, "second_call", "PyFunc", {"first_call"}, {{"token", "g"}, {"Tout", one_float}});

  add_text(graph, "prefix", "unused", {});
  add_text(graph, "names", "scale/value", {1});
  add_text(graph, "slices", "", {1});
  add_node(graph, "saved", "RestoreV2", {"prefix", "names", "slices"}, {{"dtypes", one_float}});
  add_node(graph, "restore", "AssignVariableOp", {"scale", "saved"}, {});
  add_text(graph, "asset", "/where/it/was/exported/words.txt", {});
  add_node(graph, "init", "AssignVariableOp", {"words", "asset"}, {});
}

std::string map_entry(int field, std::string_view key, std::string_view value) {
  return bytes_field(field, bytes_field(1, key) + bytes_field(2, value));
}

std::string sample_signatures(Graph& graph) {
  const auto tensor = [&](int field, std::string_view key, const std::string& node) {
    const AnyOperand operand = graph.operand(node);
    const std::string shape = operand.shape().has_rank() ? shape_message(operand.shape()) : number_field(3, 1);
    const std::string dtype = number_field(2, static_cast<int>(operand.dtype()));
    return map_entry(field, key, bytes_field(1, node + ":0") + dtype + bytes_field(3, shape));
  };
  const std::string image = tensor(1, "image", "image");
  const std::string scale = tensor(2, "scale", "read_scale");
  const std::string pair = tensor(1, "b", "b") + tensor(1, "a", "a") + tensor(2, "../sum", "sum") +
                           tensor(2, "a/b", "a") + tensor(2, "a_b", "b");
  return map_entry(5, "serving_default", image + tensor(2, "scaled", "scaled")) + map_entry(5, "pair", pair) +
         map_entry(5, "settings", scale + tensor(2, "words", "read_words")) + map_entry(5, "summary", image + scale) +
         map_entry(5, "totals", image + tensor(2, "totals", "totals")) +
         map_entry(5, "python", image + tensor(2, "result", "second_call"));
}

std::string sample_initializer(InitSpelling spelling) {
  const std::string asset = bytes_field(1, bytes_field(1, "asset:0")) + bytes_field(2, "words.txt");
  if (spelling == InitSpelling::signature) {
    const std::string_view key = "__saved_model_init_op";
    return map_entry(5, key, map_entry(2, key, bytes_field(1, "init"))) + bytes_field(6, asset);
  }
  const char* key = spelling == InitSpelling::main_op ? "saved_model_main_op" : "legacy_init_op";
  return map_entry(4, key, bytes_field(1, bytes_field(1, "init"))) +
         map_entry(4, "saved_model_assets", bytes_field(5, bytes_field(1, bytes_field(2, asset))));
}

}  // namespace

std::string error_of(FunctionRef<void()> body) try {
  body();
  return "no error";
} catch (const Error& error) {
  return error.what();
}

void cut_in_half(const std::string& path) { std::filesystem::resize_file(path, std::filesystem::file_size(path) / 2); }

std::string number_field(int field, uint64_t value) { return varint(field << 3) + varint(value); }

std::string bytes_field(int field, std::string_view bytes) {
  return varint(field << 3 | 2) + varint(bytes.size()).append(bytes);
}

void CheckpointBuilder::add(const std::string& key, const Tensor& tensor, int shard) {
  std::string stored;
  std::string checked;  // What the checksum covers.
  if (tensor.dtype() == DType::string) {
    std::string text;
    for (const std::string& element : tensor.values<std::string>()) {
      stored += varint(element.size());
      checked += fixed(static_cast<uint32_t>(element.size()));
      text += element;
    }
    text.insert(0, fixed(masked_crc(crc32c(checked))));
    stored += text;
    checked += text;
  } else {
    stored = checked = as_text(tensor.bytes());
  }
  entries_[key] = entry_start(tensor.dtype(), tensor.shape()) + number_field(3, shard) +
                  number_field(4, shards_[shard].size()) + number_field(5, stored.size()) + varint(6 << 3 | 5) +
                  fixed(masked_crc(crc32c(checked)));
  shards_[shard] += stored;
}

void CheckpointBuilder::add_split_by_rows(const std::string& name, DType dtype, const Shape& shape,
                                          const std::vector<int64_t>& rows) {
  std::string& entry = entries_[name] = entry_start(dtype, shape);
  int64_t start = 0;
  for (const int64_t count : rows) {
    entry += bytes_field(7, bytes_field(1, number_field(1, start) + number_field(2, count)) + bytes_field(1, ""));
    start += count;
  }
}

void CheckpointBuilder::write(const std::string& prefix, bool compress_index) const {
  std::map<std::string, std::string> entries = entries_;
  entries[""] = number_field(1, shards_.size());
  std::string file;
  const std::string data_handle = append_block(file, entries, compress_index);
  std::string footer = append_block(file, {}, false);
  footer += append_block(file, {{"\xff", data_handle}}, false);
  footer.resize(40);
  write_file(prefix + ".index", {file, footer, fixed(uint64_t{0xdb4775248b80fb57})});
  for (size_t shard = 0; shard < shards_.size(); ++shard) {
    write_file(fmt::format("{}.data-{:05}-of-{:05}", prefix, shard, shards_.size()), {shards_[shard]});
  }
}

void write_sample_model(const std::string& folder, InitSpelling spelling) {
  Graph graph;
  build_sample_graph(graph);
  const std::string meta_graph = bytes_field(1, bytes_field(4, "serve")) + bytes_field(2, export_graph_def(graph)) +
                                 bytes_field(3, bytes_field(1, "prefix:0") + bytes_field(3, "restore")) +
                                 sample_signatures(graph) + sample_initializer(spelling);
  create_folders(join_path(folder, "variables"));
  write_file(join_path(folder, "saved_model.pb"), {number_field(1, 1), bytes_field(2, meta_graph)});
  CheckpointBuilder checkpoint;
  checkpoint.add("scale/value", scalar(3.0F));
  checkpoint.write(join_path(folder, "variables/variables"));
}

}  // namespace runnel
