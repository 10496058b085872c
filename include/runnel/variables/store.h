#pragma once

// Variables by name. See docs/variables.md.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runnel/variables/variable.h"

namespace runnel {

/// The usual keys of a store's collections. Any other string will do too.
namespace collections {

// Of variables.
inline constexpr const char* model_variables = "model_variables";
inline constexpr const char* moving_average_variables = "moving_average_variables";
inline constexpr const char* weights = "weights";
inline constexpr const char* biases = "biases";
/// What each rank updates from its own batch, such as batch normalization's averages. A step across ranks ends by
/// averaging them.
inline constexpr const char* batch_statistics = "batch_statistics";
// Of operands.
inline constexpr const char* activations = "activations";
inline constexpr const char* losses = "losses";
inline constexpr const char* summaries = "summaries";
/// Scalar string constants, each the path of a file that an exported model must take along.
inline constexpr const char* asset_paths = "asset_filepaths";
// Of operations.
inline constexpr const char* update_ops = "update_ops";
inline constexpr const char* table_initializers = "table_initializer";
inline constexpr const char* train_ops = "train_op";

}  // namespace collections

/// Options of `VariableStore`.
struct StoreOptions {
  /// For initial values and `random_key`. By default it is that of the enclosing `RandomSeed`, or else is random.
  std::optional<int64_t> seed;
};

/// The variables of one graph or eager context by name, with whatever else is collected while a model is built.
///
/// While it lives it is its thread's current store for that environment, and for the functions traced within it. Of
/// several, the newest is current. One thread may use it at a time.
class VariableStore {
 public:
  explicit VariableStore(Scope scope, StoreOptions options = {});
  ~VariableStore();
  VariableStore(const VariableStore&) = delete;
  VariableStore& operator=(const VariableStore&) = delete;

  /// Null if there is none.
  static VariableStore* current(Scope scope);
  /// Makes it the newest store of the calling thread, which need not be the one that made it.
  void make_current();

  Scope scope() const;
  /// The seed that it was made with. Restoring a checkpoint replaces it for `random_key`.
  int64_t seed() const;

  /// Every variable that is not local, in order of creation. These are what a checkpoint holds.
  std::vector<AnyVariable> all() const;
  std::vector<AnyVariable> local() const;
  /// The trainable variables: all of them, or those in the variable scope `prefix`.
  std::vector<AnyVariable> trainable(std::string_view prefix = {}) const;
  /// The variable with this full name, if any.
  std::optional<AnyVariable> find(std::string_view name) const;
  /// Takes in a variable that was made elsewhere. Throws `AlreadyExists` if its name is taken.
  void add(const AnyVariable& variable);

  /// The count of training steps, made at first use. Whoever trains adds 1 to it in each step.
  Variable<int64_t> global_step();
  /// The count of passes over the data, likewise.
  Variable<int64_t> global_epoch();
  /// The count of an evaluation's steps, which is local.
  Variable<int64_t> eval_step();

  /// What each variable's regularizer gives for its present value.
  std::vector<AnyOperand> regularization_losses() const;
  /// Their sum, which is 0 if there are none.
  AnyOperand regularization_loss(DType dtype = DType::float32) const;

  /// Adds to the collection `key`. An operation that is eager or inside a function runs anyway, and is left out.
  /// An operand inside a function can be used only there, and throws `InvalidArgument`.
  void collect(std::string_view key, const AnyVariable& variable);
  void collect(std::string_view key, const AnyOperand& operand);
  void collect(std::string_view key, Operation operation);
  /// What the collection `key` has of each kind, in order.
  std::vector<AnyVariable> variables(std::string_view key) const;
  std::vector<AnyOperand> operands(std::string_view key) const;
  std::vector<Operation> operations(std::string_view key) const;
  /// Empties a collection.
  void clear(std::string_view key);
  /// What a training step must also run, such as the updates of batch normalization's averages.
  std::vector<Operation> update_ops() const { return operations(collections::update_ops); }

  /// Has checkpoints hold state other than a variable. Throws `AlreadyExists` if its name is taken.
  void add_saveable(Saveable saveable);
  /// Those of `all()`, and those that were added.
  std::vector<Saveable> saveables() const;
  /// Calls `callback` with each saveable that joins from now on. An eager `Saver` restores latecomers with it.
  void on_new_saveable(std::function<void(const Saveable&)> callback);

  /// Gives every variable so far its initial value, and fills the tables.
  Operation initializer() const;
  /// The same for what a checkpoint does not restore: local variables and tables.
  Operation local_initializer() const;

  struct State;
  State& state() const { return *state_; }

 private:
  std::shared_ptr<State> state_;
};

/// What `get_variable` does about a name that is, or is not, taken.
enum class Reuse : uint8_t {
  never,       // Makes a variable, or throws `AlreadyExists`.
  always,      // Finds one, or throws `NotFound`.
  if_present,  // Finds or makes one.
};

/// Gives the number of parts along each axis of a variable. At most one may be above 1.
using Partitioner = std::function<Dims(const Shape&, DType)>;

/// What is left unset comes from the enclosing `VariableScope`s.
struct VariableOptions {
  /// Otherwise float32.
  DType dtype = DType::invalid;
  /// Otherwise `init::glorot_uniform()` for floats, and zeros for the rest.
  Initializer initializer;
  Regularizer regularizer;
  bool trainable = true;
  bool local = false;
  std::optional<Reuse> reuse;
  /// The keys of collections for a new variable to join.
  std::vector<std::string> collections;
  /// Set by `get_partitioned_variable` and `distributed::ShardedTable`.
  std::optional<VariablePart> part;
};

/// A call of `get_variable`, with its full name and the scopes' defaults filled in.
struct VariableRequest {
  std::string name;
  Shape shape;
  VariableOptions options;
};

/// Stands between `get_variable` and the store. It may change the request before it calls `next`, or not call it.
using VariableGetter =
    std::function<AnyVariable(VariableRequest request, const std::function<AnyVariable(VariableRequest)>& next)>;

/// Defaults for the variables of a scope. What is left unset comes from the enclosing one.
struct VariableScopeOptions {
  std::optional<Reuse> reuse;
  DType dtype = DType::invalid;
  Initializer initializer;
  Regularizer regularizer;
  Partitioner partitioner;
  /// Those of enclosing scopes run after it.
  VariableGetter getter;
  /// False makes no variable within it trainable.
  bool trainable = true;
  /// Adds "_1", "_2" and so on to a name that the store has given out before.
  bool unique = false;
  /// Whether it is a `NameScope` too.
  bool names_ops = true;
};

class Weights;

/// While it lives, puts "name/" before the names that `get_variable` and `Weights` give. An empty name adds nothing.
class VariableScope {
 public:
  [[nodiscard]] VariableScope(Scope scope, std::string_view name, VariableScopeOptions options = {});
  /// Enters the scope of a layer's own variables, so that those of the layers inside it are named after it.
  [[nodiscard]] VariableScope(Scope scope, const Weights& weights);
  ~VariableScope();
  VariableScope(const VariableScope&) = delete;
  VariableScope& operator=(const VariableScope&) = delete;

  /// The full name of the innermost scope, such as "encoder/block", or an empty string.
  static std::string current_name(Scope scope);

  struct State;

 private:
  std::unique_ptr<State> state_;
};

/// Makes or finds the variable `name` of the current scope and store. In a traced loop, branch or function it is made
/// outside. Throws `FailedPrecondition` if there is no store, and `InvalidArgument` if one that it finds has another
/// type or shape.
AnyVariable get_variable(Scope scope, std::string_view name, const Shape& shape, VariableOptions options = {});

template <Element T>
Variable<T> get_variable(Scope scope, std::string_view name, const Shape& shape, VariableOptions options = {}) {
  options.dtype = dtype_of<T>;
  return Variable<T>(get_variable(scope, name, shape, std::move(options)));
}

/// The variables of one layer or cell, made at first use. Copies share them.
///
/// In each store it takes a name of its own, inside the `VariableScope` of its first use there: "dense", "dense_1" and
/// so on. With no current store it keeps the variables itself.
class Weights {
 public:
  explicit Weights(std::string name);

  /// The same variable at every call. Throws `InvalidArgument` if the type or shape is not that of the first.
  AnyVariable get(Scope scope, std::string_view name, const Shape& shape, VariableOptions options = {}) const;
  template <Element T>
  Variable<T> get(Scope scope, std::string_view name, const Shape& shape, VariableOptions options = {}) const {
    options.dtype = dtype_of<T>;
    return Variable<T>(get(scope, name, shape, std::move(options)));
  }

  /// The name that it was made with.
  const std::string& name() const;
  /// Its name in the current store, such as "encoder/dense_1". Asking counts as a use.
  std::string full_name(Scope scope) const;
  /// Those of the store or environment that it was last used in, in order of creation. A graph's store that has ended
  /// does not count.
  std::vector<AnyVariable> variables() const;

 private:
  friend class RememberWeights;

  struct State;
  std::shared_ptr<State> state_;
};

/// Lets a function that makes its layers as it runs have the same variables at each call. While it lives, the nth
/// `Weights` of a name that its thread makes is a copy of the nth under any earlier guard with that `maker`.
class RememberWeights {
 public:
  [[nodiscard]] explicit RememberWeights(Weights maker);
  ~RememberWeights();
  RememberWeights(const RememberWeights&) = delete;
  RememberWeights& operator=(const RememberWeights&) = delete;

 private:
  friend class Weights;

  Weights maker_;
  std::vector<std::string> names_made_;
  RememberWeights* outer_;
};

}  // namespace runnel
