#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "runnel/base/function_ref.h"
#include "runnel/runtime/session.h"
#include "runnel/train/saver.h"
#include "runnel/variables/store.h"

namespace runnel::learn {

/// Runs a saver's work. Its errors lose their advice about the saver's options, which an estimator's user cannot set.
void without_advice_on_saver(FunctionRef<void()> work);

/// The values of an estimator's variables. A graph grows as it is used, so they come in several lots.
class ModelVariables {
 public:
  /// They start from the newest checkpoint in `folder`, if it is not empty and has one.
  /// If they are shared by the ranks of a job, all must come to the same ones together.
  ModelVariables(VariableStore& store, Session& session, std::string folder, bool is_shared);

  /// Gives values to the variables and tables that are new: the checkpoint's, or else their initial ones.
  void settle();
  /// Has all the variables, and those to come, take their values from a checkpoint.
  void load(const std::string& path);
  /// From now on new variables come from this checkpoint, or keep their initial values.
  void take_new_ones_from(std::optional<std::string> path);

  /// Those that are neither an optimizer's nor counters.
  std::vector<AnyVariable> weights() const;
  AnyVariable find(std::string_view name) const;
  Tensor read(const AnyVariable& variable);
  void assign(const AnyVariable& variable, const Tensor& value);
  /// The name of a variable that training has spoilt: a trainable one that is not finite, or another with a NaN.
  std::optional<std::string> first_non_finite();

 private:
  struct Access {
    AnyOperand value;
    AnyOperand input;
    Operation assign;
  };

  void initialize_new_ones();
  bool is_weight(const std::string& name) const;
  void restore(std::vector<Saveable> saveables, const std::string& path);
  const Access& access(const AnyVariable& variable);

  VariableStore& store_;
  Session& session_;
  std::string folder_;  // Until a checkpoint has been chosen.
  bool is_shared_;
  std::optional<std::string> checkpoint_;
  size_t initialized_variables_ = 0;
  size_t initialized_tables_ = 0;
  size_t settled_count_ = 0;
  std::set<std::string> settled_;
  // These are kept so that their nodes are added once.
  std::map<std::vector<std::string>, train::Saver> restorers_;
  std::map<std::string, Access> accesses_;
  std::map<std::string, Endpoint> is_spoilt_;
};

}  // namespace runnel::learn
