#pragma once

// What the files of this layer share about stores and scopes.

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "runnel/graph/function_builder.h"
#include "runnel/graph/scope.h"
#include "runnel/variables/store.h"

namespace runnel {

struct VariableStore::State : std::enable_shared_from_this<State> {
  struct Collection {
    std::vector<AnyVariable> variables;
    std::vector<AnyOperand> operands;
    std::vector<Operation> operations;
  };

  /// One of the store's own int64 scalars, made at first use.
  Variable<int64_t> counter(std::string_view name, int64_t start = 0, bool local = false);
  Variable<int64_t> seed_variable() { return counter("random_seed", seed); }

  VariableStore* store = nullptr;
  Environment* environment = nullptr;
  int64_t seed = 0;
  int64_t keys_made = 0;
  int64_t unnamed_draws = 0;
  std::vector<AnyVariable> variables;
  std::map<std::string, size_t, std::less<>> places;  // In `variables`, by name.
  std::set<std::string> scope_names;
  std::map<std::string, int64_t> counter_starts;
  std::vector<std::pair<AnyVariable, Regularizer>> regularized;
  std::map<std::string, Collection, std::less<>> collections;
  std::vector<Saveable> saveables;
  std::vector<NodeRef> later_initializers;
  std::function<void(const Saveable&)> on_new_saveable;
};

/// `name`, or else the first of "name_1", "name_2" and so on that is not taken.
std::string first_free_name(std::string_view name, const std::function<bool(const std::string&)>& is_taken);

/// Whether this thread's ops for the two go to one place. Only their addresses are looked at.
bool lead_to_same_place(const Environment& a, const Environment& b);

/// While it lives, ops go to `home` itself, free of the functions, names and dependencies around the caller.
class AtTopLevel : OutsideFunctions, ScopeGuard {
 public:
  [[nodiscard]] explicit AtTopLevel(Scope home);
};

/// Unlike `std::hash`, it is the same in every build.
uint64_t stable_hash(std::string_view text);

/// While it lives, random keys are constants that depend only on the store's seed and on `name`.
class KeysOfVariable {
 public:
  [[nodiscard]] explicit KeysOfVariable(std::string_view name);
  /// For one block of the variable that is being made. Block 0 has the keys that the whole would.
  [[nodiscard]] explicit KeysOfVariable(int64_t block);
  ~KeysOfVariable();
  KeysOfVariable(const KeysOfVariable&) = delete;
  KeysOfVariable& operator=(const KeysOfVariable&) = delete;

  uint64_t next() { return hash_++; }

 private:
  uint64_t hash_;
  KeysOfVariable* outer_;
};

/// A key for an initial value. It reads no variable, since those may have no value yet.
AnyOperand initial_key(Scope scope);

/// What `initializer` gives for the variable `name`. Throws `InvalidArgument` unless it has that type and shape.
AnyOperand initial_value_of(Scope scope, std::string_view name, const TensorSpec& contents,
                            const Initializer& initializer);

/// Whether `initialize_variables` runs it when it is given the graph.
bool is_initializer(Operation operation);
/// Has that, and the current store's `initializer`, run this too. In eager code it has run already.
void add_to_initializer(Scope scope, Operation operation);

/// Whether it is this rank's part of a table that lies on all of them.
bool is_shard(const AnyVariable& variable);

/// What the variable of a `VarHandleOp` is called.
std::string variable_name_of(const Node& handle);

/// The request for `name` in the current scope.
VariableRequest request_in_scope(Scope scope, std::string_view name, const Shape& shape, VariableOptions options);
/// Passes a request through the scopes' getters, and then makes or finds the variable.
AnyVariable fulfil(Scope scope, VariableRequest request);
/// That of the innermost scope which has one, or an empty function.
Partitioner current_partitioner(Scope scope);
/// The current store. Throws `FailedPrecondition`, naming the variable that needs it.
VariableStore& store_for(Scope scope, std::string_view variable_name);

}  // namespace runnel
