#pragma once

#include <initializer_list>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runnel/formats/meta_graph.h"
#include "runnel/runtime/session.h"

namespace runnel {

/// How a `SavedModel` is loaded and run.
struct ModelOptions {
  /// They choose one of the graphs in the file.
  std::vector<std::string> tags = {"serve"};
  SessionOptions session;
  /// Turn it off to look at a model without restoring its variables or running its initializer.
  bool initialize = true;
  /// The model may read and write under these. Otherwise it has only its own files and the paths that it is fed.
  std::vector<std::string> open_folders;
  /// The model may call the servers at these, such as "localhost:8500". Otherwise it cannot use the network.
  std::vector<std::string> open_addresses;
};

/// The contents of a model's files, by their paths in its folder: "saved_model.pb", "variables/variables.index".
using ModelFiles = std::map<std::string, std::string_view>;

/// The value of one of a signature's inputs. The run neither changes nor keeps its memory.
struct ModelInput {
  std::string_view key;
  Tensor value;
};

/// The results of one call, in the order of the signature's outputs. It must not outlive the model, though they may.
class ModelOutputs {
 public:
  ModelOutputs(const ModelSignature& signature, std::vector<Tensor> values)
      : signature_(&signature), values_(std::move(values)) {}

  /// Throws `NotFound`.
  const Tensor& operator[](std::string_view key) const;
  const std::vector<Tensor>& values() const { return values_; }

 private:
  const ModelSignature* signature_;
  std::vector<Tensor> values_;
};

/// One of the variables of a `SavedModel`.
struct ModelVariable {
  std::string name;
  DType dtype = DType::invalid;
  Shape shape;  // As it was declared.
};

/// A model that `tf.saved_model.save` or Keras's `export` wrote. Many threads may run it at a time.
///
///     SavedModel model("classifier");
///     Tensor scores = model.run({{"image", image}})["output_0"];
class SavedModel {
 public:
  /// Throws `NotFound` if a file is missing, and `DataLoss` if one is cut off or damaged.
  explicit SavedModel(const std::string& folder, const ModelOptions& options = {});
  /// Loads with no use of the file system. The bytes are needed only during the call.
  static SavedModel from_bytes(const ModelFiles& files, const ModelOptions& options = {});
  /// Loads what TensorFlow 1's `Saver` wrote: a binary or text `MetaGraphDef`, and the V1 or V2 checkpoint with this
  /// prefix. The tags are ignored.
  static SavedModel from_checkpoint(const std::string& meta_graph_path, const std::string& prefix,
                                    const ModelOptions& options = {});
  /// The same, where the path and the prefix are among `files`.
  static SavedModel from_checkpoint(const ModelFiles& files, const std::string& meta_graph_path,
                                    const std::string& prefix, const ModelOptions& options = {});
  /// Loads a binary or text `GraphDef`, such as a frozen graph. It has no signature, so call it with `fetch`.
  static SavedModel from_graph_def(std::string_view bytes, const ModelOptions& options = {});

  SavedModel(SavedModel&& other) noexcept;
  SavedModel& operator=(SavedModel&& other) noexcept;
  ~SavedModel();

  const MetaGraph& meta_graph() const;
  std::span<const ModelSignature> signatures() const { return meta_graph().signatures; }
  /// An empty key stands for "serving_default", or for the only signature if there is just one. Throws `NotFound`.
  const ModelSignature& signature(std::string_view key = {}) const;

  /// Each input must be given once, with the type and shape that the signature has for it, or this throws
  /// `InvalidArgument`. It throws one `Unimplemented` for all the ops that it reaches and that have no kernel.
  ModelOutputs run(std::string_view signature_key, std::span<const ModelInput> inputs, const RunOptions& options = {});
  ModelOutputs run(std::string_view signature_key, std::initializer_list<ModelInput> inputs) {
    return run(signature_key, std::span(inputs.begin(), inputs.size()));
  }
  ModelOutputs run(std::initializer_list<ModelInput> inputs) { return run({}, inputs); }

  /// Runs the graph by its own names and not through a signature: "node:index", or "node" for a first output or a
  /// target. Throws `NotFound` for a name that the graph lacks.
  std::vector<Tensor> fetch(const std::vector<ModelInput>& feeds, const std::vector<std::string>& fetches,
                            const std::vector<std::string>& targets = {}, const RunOptions& options = {});

  /// The ops without a kernel that loading the model and calling this signature reach, sorted.
  std::vector<std::string> missing_ops(std::string_view signature_key = {}) const;

  std::vector<ModelVariable> variables() const;
  /// A copy of a variable's present value. Throws `NotFound`.
  Tensor read_variable(std::string_view name);

  /// For feeding and fetching tensors that no signature names.
  Graph& graph();
  Session& session();

 private:
  struct State;
  explicit SavedModel(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace runnel
