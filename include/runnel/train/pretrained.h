#pragma once

// Training a SavedModel further. See docs/saved-models.md.

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "runnel/train/export.h"
#include "runnel/variables/store.h"

namespace runnel::train {

/// A loaded model as a part of a new one, which is built in its graph, run in its session and kept in its store.
///
///     train::Pretrained base("classifier");
///     auto x = placeholder<float>(base.graph(), "image", {-1, 28, 28, 1});
///     AnyOperand features = base.call_until("dense_1/Relu", {{"image", x}});
class Pretrained {
 public:
  /// Throws as `SavedModel` does.
  explicit Pretrained(const std::string& folder, const ModelOptions& options = {}, StoreOptions store = {});

  SavedModel& model() { return model_; }
  Graph& graph() { return model_.graph(); }
  Session& session() { return model_.session(); }
  /// It starts with the variables that the signatures use. Its `initializer()` leaves their values alone.
  VariableStore& store() { return store_; }

  /// The loaded variable whose name is, or after a slash ends with, `name`. Throws `NotFound` unless there is just one.
  AnyVariable variable(std::string_view name) const;
  /// The loaded variables that are trainable and have `part` between slashes in their names. "dense" finds
  /// "model/dense/bias", and not "model/dense_1/bias". An empty part finds all. Throws `NotFound` if there are none.
  std::vector<AnyVariable> trainable(std::string_view part = {}) const;
  /// A test, for `learn::Model::trains`, that passes the variables which were not loaded and those of
  /// `trainable(part)`.
  std::function<bool(const AnyVariable&)> new_variables_and(std::string_view part) const;

  /// Applies a signature to operands of `graph()`, with the model's own variables, and gives its outputs.
  NamedOperands call(const NamedOperands& inputs, std::string_view signature_key = {});
  /// The same as far as an inner tensor, whose name is, or after a slash ends with, `tensor`.
  AnyOperand call_until(std::string_view tensor, const NamedOperands& inputs, std::string_view signature_key = {});
  /// The names that `call_until` takes, in the order of computing: those of the signature's nodes, also inside the
  /// calls among them.
  std::vector<std::string> tensor_names(std::string_view signature_key = {});

 private:
  SavedModel model_;
  VariableStore store_;
  std::vector<AnyVariable> loaded_;
};

}  // namespace runnel::train
