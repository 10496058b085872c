#pragma once

// Writes trained models as files that TensorFlow runs too. See docs/saved-models.md.

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "runnel/runtime/saved_model.h"
#include "runnel/variables/variable.h"

namespace runnel {

/// Operands by the keys that a signature has for them.
using NamedOperands = std::map<std::string, AnyOperand>;

/// One way to call an exported model. An input is usually a placeholder, but may be any operand.
struct ExportedSignature {
  std::string key = "serving_default";
  NamedOperands inputs;
  NamedOperands outputs;
};

/// Options of `export_saved_model`.
struct ExportOptions {
  std::vector<std::string> tags = {"serve"};
  /// Files to copy into the model. An initializer's constant that holds such a path is given that of the copy.
  /// The vocabulary files of tables, and the current store's `collections::asset_paths`, need not be listed.
  std::vector<std::string> assets;
  /// What a loader must run after it has restored the variables. Those of the current store's table initializers that
  /// the signatures need are added. A table that has none is saved with its present contents.
  std::vector<Operation> initializers;
  /// Variables to write though no signature needs them.
  std::vector<AnyVariable> variables;
};

/// Writes a SavedModel of what the signatures need, with the values that `session` has.
///
///     export_saved_model("classifier", session, {{.inputs = {{"image", x}}, .outputs = {{"scores", y}}}});
///
/// It takes the place of a model that is there in one step, and leaves that as it was if it fails. A folder that holds
/// anything else is refused.
void export_saved_model(const std::string& folder, Session& session, const std::vector<ExportedSignature>& signatures,
                        const ExportOptions& options = {});

/// The node that a frozen graph with tables has. Run it once, as a target, to fill them.
inline constexpr const char* frozen_table_initializer = "init_all_tables";

/// A binary `GraphDef` of what `outputs` need, with the values that `session` has for variables as constants. Nodes
/// keep their names. Throws `InvalidArgument` if computing the outputs changes a variable.
std::string freeze(Session& session, const std::vector<AnyOperand>& outputs);
/// The same for one signature of a model, whose `tensor_name`s are those to feed and fetch.
std::string freeze(SavedModel& model, std::string_view signature_key = {});

}  // namespace runnel
