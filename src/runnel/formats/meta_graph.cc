#include "runnel/formats/meta_graph.h"

#include <algorithm>
#include <set>

#include "runnel/base/file.h"
#include "runnel/base/text.h"
#include "runnel/formats/graph_import.h"
#include "runnel/formats/text_format.h"
#include "runnel/proto/model.pb.h"

namespace runnel {
namespace {

// TensorFlow 2 names these two nodes through signatures that are not meant to be called.
constexpr std::string_view init_signature = "__saved_model_init_op";
constexpr std::string_view train_signature = "__saved_model_train_op";

void add_tensors(const std::string& key, const proto::TensorInfo& info, std::vector<ModelTensor>& tensors) {
  if (info.has_composite_tensor()) {
    int number = 0;
    for (const proto::TensorInfo& component : info.composite_tensor().components()) {
      add_tensors(fmt::format("{}/{}", key, number++), component, tensors);
    }
    return;
  }
  const DType dtype = dtype_from_proto(info.dtype());
  // A signature that was written by hand may leave the shape out, which is not to say that it is a scalar's.
  const Shape shape = info.has_tensor_shape() ? shape_from_proto(info.tensor_shape()) : Shape::unknown_rank();
  if (info.has_coo_sparse()) {
    const proto::TensorInfo::CooSparse& names = info.coo_sparse();
    tensors.push_back({key + "/indices", names.indices_tensor_name(), DType::int64, {unknown, shape.rank()}});
    tensors.push_back({key + "/values", names.values_tensor_name(), dtype, {unknown}});
    tensors.push_back({key + "/dense_shape", names.dense_shape_tensor_name(), DType::int64, {shape.rank()}});
  } else {
    tensors.push_back({key, info.name(), dtype, shape});
  }
}

std::vector<ModelTensor> tensors_from_proto(const Repeated<proto::SignatureDef::TensorEntry>& entries) {
  std::vector<ModelTensor> tensors;
  for (const auto& entry : entries) add_tensors(entry.key(), entry.value(), tensors);
  std::ranges::sort(tensors, {}, &ModelTensor::key);
  return tensors;
}

std::vector<ModelSignature> signatures_of(const proto::MetaGraphDef& def) {
  std::vector<ModelSignature> signatures;
  for (const auto& entry : def.signature_def()) {
    if (entry.key() == init_signature || entry.key() == train_signature) continue;
    signatures.push_back({.key = entry.key(),
                          .inputs = tensors_from_proto(entry.value().inputs()),
                          .outputs = tensors_from_proto(entry.value().outputs())});
  }
  std::ranges::sort(signatures, {}, &ModelSignature::key);
  return signatures;
}

const proto::CollectionDef& collection(const proto::MetaGraphDef& def, std::string_view key) {
  const auto entry = std::ranges::find(def.collection_def(), key, &proto::MetaGraphDef::CollectionEntry::key);
  return entry == def.collection_def().end() ? proto::CollectionDef::default_instance() : entry->value();
}

std::string init_op_of(const proto::MetaGraphDef& def) {
  for (const auto& entry : def.signature_def()) {
    if (entry.key() == init_signature && entry.value().outputs_size() > 0) {
      return entry.value().outputs(0).value().name();
    }
  }
  for (const std::string_view key : {"saved_model_main_op", "legacy_init_op"}) {
    const Repeated<std::string>& nodes = collection(def, key).node_list().value();
    if (nodes.size() > 1) throw FailedPrecondition("collection '{}' has {} nodes, not one", key, nodes.size());
    if (!nodes.empty()) return nodes[0];
  }
  return {};
}

std::vector<ModelAsset> assets_of(const proto::MetaGraphDef& def) {
  std::vector<ModelAsset> assets;
  const auto add = [&](const proto::AssetFileDef& asset) {
    assets.push_back({.file_name = asset.filename(), .tensor_name = asset.tensor_info().name()});
  };
  std::ranges::for_each(def.asset_file_def(), add);
  if (!assets.empty()) return assets;
  for (const auto& packed : collection(def, "saved_model_assets").any_list().value()) {
    proto::AssetFileDef asset;
    if (!parse_message(packed.value(), asset)) throw DataLoss("the list of assets is damaged");
    add(asset);
  }
  return assets;
}

proto::MetaGraphDef& find_by_tags(proto::SavedModel& model, std::span<const std::string> tags) {
  const std::set<std::string_view> wanted(tags.begin(), tags.end());
  for (proto::MetaGraphDef& def : *model.mutable_meta_graphs()) {
    const Repeated<std::string>& has = def.meta_info_def().tags();
    if (std::set<std::string_view>(has.begin(), has.end()) == wanted) return def;
  }
  const auto describe = [](const proto::MetaGraphDef& def) {
    return fmt::format("{{{}}}", comma_list(def.meta_info_def().tags()));
  };
  throw NotFound("no graph has the tags {{{}}}. Ask for one of: {}.", comma_list(tags),
                 comma_list(model.meta_graphs(), describe));
}

MetaGraph import_one(Graph& graph, proto::MetaGraphDef& def) {
  MetaGraph meta_graph{.tags = {def.meta_info_def().tags().begin(), def.meta_info_def().tags().end()},
                       .tensorflow_version = def.meta_info_def().tensorflow_version(),
                       .signatures = signatures_of(def),
                       .assets = assets_of(def),
                       .checkpoint_tensor = def.saver_def().filename_tensor_name(),
                       .restore_op = def.saver_def().restore_op_name(),
                       .init_op = init_op_of(def)};
  import_graph_def(graph, *def.mutable_graph_def());
  return meta_graph;
}

[[noreturn]] void throw_damaged(const std::string& path, std::string_view kind, const TextResult& parsed) {
  throw DataLoss("'{}' is cut off, damaged or not a {}{}. Copy or export it again.", path, kind, parsed.mistake);
}

}  // namespace

std::string to_string(const ModelTensor& tensor) {
  return fmt::format("{}: {}{}{}", tensor.key, tensor.dtype, tensor.shape.has_rank() ? "" : " of shape ", tensor.shape);
}

std::string describe_inputs(const ModelSignature& signature) {
  if (signature.inputs.empty()) return fmt::format("Signature '{}' takes no inputs.", signature.key);
  const auto describe = [](const ModelTensor& input) { return to_string(input); };
  return fmt::format("Signature '{}' takes {}.", signature.key, comma_list(signature.inputs, describe));
}

MetaGraph import_meta_graph(Graph& graph, const std::string& path, std::span<const std::string> tags,
                            std::string* serialized) {
  proto::SavedModel model;
  const std::string bytes = read_file(path);
  const TextResult parsed =
      path.ends_with(".pbtxt") ? parse_text_model(bytes, model) : TextResult{parse_message(bytes, model)};
  if (!parsed || model.meta_graphs().empty()) throw_damaged(path, "SavedModel", parsed);
  try {
    proto::MetaGraphDef& def = find_by_tags(model, tags);
    if (serialized) *serialized = serialize_message(def);
    return import_one(graph, def);
  } catch (...) {
    rethrow_with_context(fmt::format("'{}'", path));
  }
}

MetaGraph import_meta_graph(Graph& graph, const std::string& path) {
  proto::MetaGraphDef def;
  const std::string bytes = read_file(path);
  const TextResult parsed = parse_message(bytes, def) ? TextResult{true} : parse_text_meta_graph(bytes, def);
  if (!parsed || def.graph_def().node().empty()) throw_damaged(path, "MetaGraphDef", parsed);
  try {
    return import_one(graph, def);
  } catch (...) {
    rethrow_with_context(fmt::format("'{}'", path));
  }
}

}  // namespace runnel
