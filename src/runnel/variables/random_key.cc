#include "runnel/variables/random_key.h"

#include <limits>
#include <set>
#include <vector>

#include "runnel/functions/composing.h"
#include "runnel/graph/known_value.h"
#include "runnel/graph/structure_nodes.h"
#include "runnel/variables/element_keys.h"
#include "runnel/variables/store_state.h"

namespace runnel {
namespace {

thread_local RandomKeyFold* innermost_fold = nullptr;
thread_local KeysOfVariable* variable_being_made = nullptr;
thread_local const ElementKeys* element_keys = nullptr;
thread_local int fresh_key_guards = 0;

AnyOperand pair_of(const AnyOperand& a, const AnyOperand& b) { return apply_op("Pack", {a, b}).outputs[0]; }

/// A key that shares no numbers with `key`, nor with what another index gives.
AnyOperand folded(Scope scope, const AnyOperand& key, const AnyOperand& index) {
  const AnyOperand scrambled =
      apply_op("StatelessRandomUniformFullInt", {constant(scope, {2}), key}, {{"dtype", DType::int64}}).outputs[0];
  return apply_op("BitwiseXor", {scrambled, index}).outputs[0];
}

AnyOperand stateful_key(Scope scope) {
  using Limits = std::numeric_limits<int64_t>;
  const AnyOperand low = constant(scope, Limits::min() / 2);
  const AnyOperand high = constant(scope, Limits::max() / 2);
  return apply_op("RandomUniformInt", {constant(scope, {2}), low, high}).outputs[0];
}

/// What tells this key from the others of its step. A graph's are numbered as they are built. Eager code, also once
/// it is traced, has no such places, and counts its draws in a variable. So does a key that `must_count`.
AnyOperand place_of_key(Scope scope, VariableStore::State& store, bool must_count) {
  const bool is_eager = store.environment->is_eager();
  if (!is_eager && !must_count) return constant(scope, ++store.keys_made);
  const Variable<int64_t> draws = store.counter("random_draws");
  // A graph counts down, to stay apart from its numbered keys.
  const ControlDependencies after(scope, {draws.assign_add(is_eager ? 1 : -1)});
  return draws.read();
}

AnyOperand key_of_step(Scope scope, VariableStore& store, bool must_count) {
  const AnyOperand seed = store.state().seed_variable().read();
  const AnyOperand step = store.global_step().read();
  return folded(scope, pair_of(seed, place_of_key(scope, store.state(), must_count)), step);
}

}  // namespace

// FNV-1a.
uint64_t stable_hash(std::string_view text) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char letter : text) hash = (hash ^ static_cast<uint8_t>(letter)) * 0x100000001b3;
  return hash;
}

ElementKeys::ElementKeys(AnyOperand seed) : seed_(std::move(seed)), outer_(std::exchange(element_keys, this)) {}

ElementKeys::~ElementKeys() { element_keys = outer_; }

AnyOperand ElementKeys::next(Scope scope) const {
  return seed_.valid() ? pair_of(seed_, constant(scope, ++count_)) : stateful_key(scope);
}

AnyOperand dataset_key(Scope scope) {
  if (element_keys) return element_keys->next(scope);
  const VariableStore* store = VariableStore::current(scope);
  if (!store || !store->state().environment->is_eager()) return initial_key(scope);
  // Eager code may make a dataset for each epoch, and a resumed run must not begin their orders again.
  const Variable<int64_t> draws = store->state().counter("dataset_draws");
  draws.assign_add(1);
  return pair_of(store->state().seed_variable().read(), draws.read());
}

KeysOfVariable::KeysOfVariable(std::string_view name)
    : hash_(stable_hash(name) << 8), outer_(std::exchange(variable_being_made, this)) {}  // Leaves room to count keys.

KeysOfVariable::KeysOfVariable(int64_t block)
    : hash_((variable_being_made ? variable_being_made->hash_ : 0) + (static_cast<uint64_t>(block) << 8)),
      outer_(std::exchange(variable_being_made, this)) {}

KeysOfVariable::~KeysOfVariable() { variable_being_made = outer_; }

AnyOperand initial_key(Scope scope) {
  const VariableStore* store = VariableStore::current(scope);
  if (!store) return stateful_key(scope);
  const int64_t stream =
      variable_being_made ? static_cast<int64_t>(variable_being_made->next()) : ++store->state().unnamed_draws;
  return constant(scope, {store->seed(), stream});
}

Operand<int64_t> random_key(Scope scope) {
  const HoldExactName hold(scope);
  const NameScope name(scope, "random_key");
  VariableStore* store = VariableStore::current(scope);
  if (variable_being_made || (!store && !element_keys)) return Operand<int64_t>(initial_key(scope));
  std::vector<AnyOperand> indices;
  std::set<int> folded_loops;
  for (const RandomKeyFold* fold = innermost_fold; fold; fold = fold->outer_) {
    if (!lead_to_same_place(*fold->environment_, scope.environment())) continue;
    indices.push_back(fold->index_);
    if (fold->loop_ > 0) folded_loops.insert(fold->loop_);
  }
  const bool must_count = fresh_key_guards > 0 || std::ssize(folded_loops) < loops_being_traced();
  AnyOperand key = element_keys ? element_keys->next(scope) : key_of_step(scope, *store, must_count);
  for (const AnyOperand& index : indices) key = folded(scope, key, index);
  return Operand<int64_t>(key);
}

RandomKeyFold::RandomKeyFold(Scope scope, const AnyOperand& index)
    : environment_(&scope.environment()),
      index_(index),
      loop_(known_value(index) ? 0 : loops_being_traced()),
      outer_(innermost_fold) {
  if (!integers.contains(index.dtype()) || !index.shape().compatible_with({})) {
    throw InvalidArgument("random keys can depend on an integer scalar, but not on {}{}", index.dtype(), index.shape());
  }
  const HoldExactName hold(scope);
  index_ = cast_to(index, DType::int64);
  innermost_fold = this;
}

RandomKeyFold::~RandomKeyFold() { innermost_fold = outer_; }

FreshRandomKeys::FreshRandomKeys() { ++fresh_key_guards; }

FreshRandomKeys::~FreshRandomKeys() { --fresh_key_guards; }

}  // namespace runnel
