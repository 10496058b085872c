#include "runnel/formats/trainable_model.h"

#include "runnel/formats/graph_def.h"
#include "runnel/formats/messages.h"
#include "runnel/proto/saver.pb.h"

namespace runnel {
namespace {

using Model = proto::TrainableModel;

void add_tensors(std::span<const ModelTensor> tensors, Repeated<proto::SignatureDef::TensorEntry>& entries) {
  for (const ModelTensor& tensor : tensors) {
    proto::SignatureDef::TensorEntry& entry = *entries.Add();
    entry.set_key(tensor.key);
    proto::TensorInfo& info = *entry.mutable_value();
    info.set_name(tensor.tensor_name);
    info.set_dtype(dtype_to_proto(tensor.dtype));
    shape_to_proto(tensor.shape, *info.mutable_tensor_shape());
  }
}

void add_signature(const ModelSignature& signature, Model::MetaGraph& def) {
  Model::SignatureEntry& entry = *def.add_signature_def();
  entry.set_key(signature.key);
  add_tensors(signature.inputs, *entry.mutable_value()->mutable_inputs());
  add_tensors(signature.outputs, *entry.mutable_value()->mutable_outputs());
  entry.mutable_value()->set_method_name("tensorflow/serving/predict");
}

Model::Collection& add_collection(const char* key, Model::MetaGraph& def) {
  Model::CollectionEntry& entry = *def.add_collection_def();
  entry.set_key(key);
  return *entry.mutable_value();
}

proto::VariableDef parse_variable(const std::string& bytes) {
  proto::VariableDef variable;
  if (!parse_message(bytes, variable)) throw DataLoss("the list of variables is damaged");
  return variable;
}

void add_variables(std::span<const std::string> variable_defs, Model::MetaGraph& def) {
  proto::CollectionDef::NodeList& all = *add_collection("variables", def).mutable_bytes_list();
  proto::CollectionDef::NodeList& trainable = *add_collection("trainable_variables", def).mutable_bytes_list();
  for (const std::string& variable : variable_defs) {
    all.add_value(variable);
    if (parse_variable(variable).trainable()) trainable.add_value(variable);
  }
}

std::set<std::string> nodes_of_collection(const Model::MetaGraph& def, std::string_view key) {
  std::set<std::string> nodes;
  for (const Model::CollectionEntry& entry : def.collection_def()) {
    if (entry.key() != key) continue;
    for (const std::string& bytes : entry.value().bytes_list().value()) {
      const std::string tensor = parse_variable(bytes).variable_name();
      nodes.insert(tensor.substr(0, tensor.find(':')));
    }
  }
  return nodes;
}

}  // namespace

std::string serialize_saved_model(const Graph& graph, const MetaGraph& meta_graph, const std::string& saver_def,
                                  std::span<const std::string> variable_defs) {
  Model model;
  model.set_saved_model_schema_version(1);
  Model::MetaGraph& def = *model.add_meta_graphs();
  for (const std::string& tag : meta_graph.tags) def.mutable_meta_info_def()->add_tags(tag);
  def.set_graph_def(export_graph_def(graph));
  def.set_saver_def(saver_def);
  for (const ModelSignature& signature : meta_graph.signatures) add_signature(signature, def);
  if (!variable_defs.empty()) add_variables(variable_defs, def);
  if (!meta_graph.init_op.empty()) {
    add_collection("saved_model_main_op", def).mutable_node_list()->add_value(meta_graph.init_op);
  }
  for (const ModelAsset& asset : meta_graph.assets) {
    proto::AssetFileDef& file = *def.add_asset_file_def();
    file.set_filename(asset.file_name);
    file.mutable_tensor_info()->set_name(asset.tensor_name);
  }
  return serialize_message(model);
}

std::set<std::string> untrainable_variables(const std::string& saved_model) {
  Model model;
  if (!parse_message(saved_model, model)) throw DataLoss("the model's list of objects is damaged");
  std::set<std::string> names;
  for (const Model::MetaGraph& def : model.meta_graphs()) {
    for (const Model::SavedObject& object : def.object_graph_def().nodes()) {
      if (object.has_variable() && !object.variable().trainable()) names.insert(object.variable().name());
    }
    const std::set<std::string> trainable = nodes_of_collection(def, "trainable_variables");
    for (const std::string& name : nodes_of_collection(def, "variables")) {
      if (!trainable.contains(name)) names.insert(name);
    }
  }
  return names;
}

}  // namespace runnel
