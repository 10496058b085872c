#include "runnel/base/file.h"
#include "runnel/cli/commands.h"
#include "runnel/train/export.h"

namespace runnel::cli {

void freeze(const ModelArguments& arguments, const std::string& output_file) {
  SavedModel model(arguments.folder, arguments.options);
  const ModelSignature& signature = model.signature(arguments.signature);
  const std::string graph_def = runnel::freeze(model, arguments.signature);
  const bool has_tables = SavedModel::from_graph_def(graph_def).graph().find(frozen_table_initializer) != nullptr;
  write_file(output_file, {graph_def});
  for (const ModelTensor& input : signature.inputs) fmt::print("feed   {}  {}\n", input.tensor_name, to_string(input));
  for (const ModelTensor& output : signature.outputs)
    fmt::print("fetch  {}  {}\n", output.tensor_name, to_string(output));
  if (has_tables) fmt::print("run    {}  once, to fill the tables\n", frozen_table_initializer);
}

}  // namespace runnel::cli
