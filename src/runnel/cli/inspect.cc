#include <set>

#include "runnel/base/text.h"
#include "runnel/cli/commands.h"
#include "runnel/cli/inspect_files.h"

namespace runnel::cli {
namespace {

/// A full load finds a damaged checkpoint. A model that lacks a kernel for its load can still be looked at.
SavedModel load(const ModelArguments& arguments) {
  try {
    return SavedModel(arguments.folder, arguments.options);
  } catch (const Unimplemented& error) {
    ModelOptions options = arguments.options;
    options.initialize = false;
    SavedModel model(arguments.folder, options);
    fmt::print(stderr, "note: the model cannot be loaded to run: {}\n", error.message());
    return model;
  }
}

void print_signature(const SavedModel& model, const ModelSignature& signature) {
  fmt::print("\nsignature {}\n", signature.key);
  for (const ModelTensor& input : signature.inputs) fmt::print("  input   {}\n", to_string(input));
  for (const ModelTensor& output : signature.outputs) fmt::print("  output  {}\n", to_string(output));
  fmt::print("  missing ops: {}\n", comma_list(model.missing_ops(signature.key)));
}

}  // namespace

void inspect(const ModelArguments& arguments) {
  if (inspect_files(arguments.folder)) return;
  const SavedModel model = load(arguments);
  const MetaGraph& meta_graph = model.meta_graph();
  const std::span<const ModelSignature> signatures =
      arguments.signature.empty() ? model.signatures() : std::span(&model.signature(arguments.signature), 1);
  fmt::print("tags: {}\n", comma_list(meta_graph.tags));
  if (!meta_graph.tensorflow_version.empty()) fmt::print("written by: TensorFlow {}\n", meta_graph.tensorflow_version);
  std::set<std::string> assets;
  for (const ModelAsset& asset : meta_graph.assets) assets.insert(asset.file_name);
  if (!assets.empty()) fmt::print("assets: {}\n", comma_list(assets));
  if (signatures.empty()) fmt::print("signatures: none\n");
  for (const ModelSignature& signature : signatures) print_signature(model, signature);
  print_tensors("variables", model.variables());
}

}  // namespace runnel::cli
