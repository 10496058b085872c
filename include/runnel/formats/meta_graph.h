#pragma once

#include <span>
#include <string>
#include <vector>

#include "runnel/graph/graph.h"

namespace runnel {

/// An input or output of a model's signature. A sparse tensor is three of them, KEY/indices, KEY/values and
/// KEY/dense_shape, and any other composite tensor is KEY/0, KEY/1 and so on.
struct ModelTensor {
  std::string key;
  /// Its name in the graph: "node:index".
  std::string tensor_name;
  DType dtype = DType::invalid;
  Shape shape = Shape::unknown_rank();
};

/// "image: float32[?, 28, 28, 1]".
std::string to_string(const ModelTensor& tensor);

/// One way to call a model. The inputs and the outputs are each in the order of their keys.
struct ModelSignature {
  std::string key;
  std::vector<ModelTensor> inputs;
  std::vector<ModelTensor> outputs;
};

/// "Signature 'serve' takes image: float32[?, 28, 28, 1].", to end an error's message with.
std::string describe_inputs(const ModelSignature& signature);

/// A file in a model's `assets` folder, and the tensor that is fed its path.
struct ModelAsset {
  std::string file_name;
  std::string tensor_name;
};

/// What a SavedModel says about one of its graphs. A name is empty if the model has no such node.
struct MetaGraph {
  std::vector<std::string> tags;
  std::string tensorflow_version;
  std::vector<ModelSignature> signatures;  // In the order of their keys.
  std::vector<ModelAsset> assets;
  /// `restore_op` loads the variables from the checkpoint whose prefix is fed to `checkpoint_tensor`.
  std::string checkpoint_tensor;
  std::string restore_op;
  /// Runs after that, to fill tables.
  std::string init_op;
};

/// Adds to `graph` the graph of a `saved_model.pb` file that has exactly these tags. If `serialized` is given, it
/// receives the whole `MetaGraphDef`. Throws `DataLoss` for a damaged file, and `NotFound` if no graph has the tags.
MetaGraph import_meta_graph(Graph& graph, const std::string& path, std::span<const std::string> tags,
                            std::string* serialized = nullptr);

/// The same for a file that is one binary or text `MetaGraphDef`, such as the `.meta` beside a checkpoint.
MetaGraph import_meta_graph(Graph& graph, const std::string& path);

}  // namespace runnel
