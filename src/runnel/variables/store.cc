#include "runnel/variables/store.h"

#include <algorithm>
#include <random>
#include <ranges>

#include "runnel/functions/composing.h"
#include "runnel/graph/scope_settings.h"
#include "runnel/variables/store_state.h"

namespace runnel {
namespace {

// Weak, since another thread may destroy a store.
thread_local std::vector<std::weak_ptr<VariableStore::State>> stores;

/// Makes a store the current one only while it lives.
class BrieflyCurrent {
 public:
  explicit BrieflyCurrent(VariableStore& store) : before_(stores) { store.make_current(); }
  ~BrieflyCurrent() { stores = std::move(before_); }
  BrieflyCurrent(const BrieflyCurrent&) = delete;
  BrieflyCurrent& operator=(const BrieflyCurrent&) = delete;

 private:
  std::vector<std::weak_ptr<VariableStore::State>> before_;
};

int64_t default_seed(const Environment& environment) {
  const ScopeSettings* settings = scope_settings(environment);
  if (settings && settings->seeded_ops) return settings->seed;
  std::random_device entropy;
  return std::uniform_int_distribution<int64_t>()(entropy);
}

template <class Predicate>
std::vector<AnyVariable> those_of(std::vector<AnyVariable> variables, const Predicate& is_wanted) {
  std::erase_if(variables, std::not_fn(is_wanted));
  return variables;
}

bool is_in_scope(std::string_view name, std::string_view prefix) {
  if (!name.starts_with(prefix)) return false;
  return prefix.empty() || prefix.ends_with('/') || name.size() == prefix.size() || name[prefix.size()] == '/';
}

template <class T>
std::vector<T> collected(const VariableStore::State& state, std::string_view key,
                         std::vector<T> VariableStore::State::Collection::* kind) {
  const auto found = state.collections.find(key);
  return found == state.collections.end() ? std::vector<T>() : found->second.*kind;
}

Operation initialize_with_tables(const VariableStore& store, const std::vector<AnyVariable>& variables) {
  const std::vector<Operation> tables = store.operations(collections::table_initializers);
  const ControlDependencies after(store.scope(), std::vector<NodeRef>(tables.begin(), tables.end()));
  return initialize_variables(store.scope(), variables);
}

}  // namespace

std::string first_free_name(std::string_view name, const std::function<bool(const std::string&)>& is_taken) {
  std::string free(name);
  for (int count = 1; is_taken(free); ++count) free = fmt::format("{}_{}", name, count);
  return free;
}

bool lead_to_same_place(const Environment& a, const Environment& b) {
  return &a == &b || (FunctionBuilder::tracing(a) && FunctionBuilder::tracing(b));
}

AtTopLevel::AtTopLevel(Scope home) : ScopeGuard(home, !home.environment().is_eager()) {
  if (!settings()) return;
  settings()->name_prefix.clear();
  settings()->exact_name = nullptr;
  settings()->control_inputs.clear();
}

VariableStore& store_for(Scope scope, std::string_view variable_name) {
  if (VariableStore* store = VariableStore::current(scope)) return *store;
  throw FailedPrecondition("variable '{}' needs a store. Make a VariableStore for this graph or eager context first.",
                           variable_name);
}

Variable<int64_t> VariableStore::State::counter(std::string_view name, int64_t start, bool local) {
  if (const auto found = places.find(name); found != places.end()) return Variable<int64_t>(variables[found->second]);
  const AtTopLevel top(*environment);
  counter_starts.emplace(name, start);
  const BrieflyCurrent for_the_variable(*store);
  return {*environment, start, name, {.local = local}};
}

VariableStore::VariableStore(Scope scope, StoreOptions options) : state_(std::make_shared<State>()) {
  state_->store = this;
  state_->environment = &scope.environment();
  state_->seed = options.seed ? *options.seed : default_seed(scope.environment());
  make_current();
}

VariableStore::~VariableStore() = default;

VariableStore* VariableStore::current(Scope scope) {
  for (const std::weak_ptr<State>& entry : std::views::reverse(stores)) {
    const std::shared_ptr<State> state = entry.lock();
    if (state && lead_to_same_place(*state->environment, scope.environment())) return state->store;
  }
  return nullptr;
}

void VariableStore::make_current() {
  std::erase_if(stores, [&](const std::weak_ptr<State>& entry) { return entry.expired() || entry.lock() == state_; });
  stores.push_back(state_);
}

Scope VariableStore::scope() const { return *state_->environment; }

int64_t VariableStore::seed() const { return state_->seed; }

std::vector<AnyVariable> VariableStore::all() const {
  return those_of(state_->variables, [](const AnyVariable& variable) { return !variable.role().local; });
}

std::vector<AnyVariable> VariableStore::local() const {
  return those_of(state_->variables, [](const AnyVariable& variable) { return variable.role().local; });
}

std::vector<AnyVariable> VariableStore::trainable(std::string_view prefix) const {
  return those_of(state_->variables, [&](const AnyVariable& variable) {
    return variable.role().trainable && is_in_scope(variable.name(), prefix);
  });
}

std::optional<AnyVariable> VariableStore::find(std::string_view name) const {
  const auto found = state_->places.find(name);
  if (found == state_->places.end()) return std::nullopt;
  return state_->variables[found->second];
}

void VariableStore::add(const AnyVariable& variable) {
  if (&variable.scope().environment() != state_->environment) {
    throw InvalidArgument("variable '{}' belongs to another graph or eager context than the store", variable.name());
  }
  if (!state_->places.emplace(variable.name(), state_->variables.size()).second) {
    throw AlreadyExists("the store already has a variable called '{}'", variable.name());
  }
  state_->variables.push_back(variable);
  if (state_->on_new_saveable && !variable.role().local) state_->on_new_saveable(variable.saveable());
}

Variable<int64_t> VariableStore::global_step() { return state_->counter("global_step"); }

Variable<int64_t> VariableStore::global_epoch() { return state_->counter("global_epoch"); }

Variable<int64_t> VariableStore::eval_step() { return state_->counter("eval_step", 0, true); }

std::vector<AnyOperand> VariableStore::regularization_losses() const {
  std::vector<AnyOperand> losses;
  for (const auto& [variable, regularizer] : state_->regularized) losses.push_back(regularizer(variable.read()));
  return losses;
}

AnyOperand VariableStore::regularization_loss(DType dtype) const {
  std::vector<AnyOperand> losses = regularization_losses();
  if (losses.empty()) return constant(scope(), Tensor::zeros(dtype, {}));
  for (AnyOperand& loss : losses) loss = cast_to(loss, dtype);
  return apply_op("AddN", losses).outputs[0];
}

void VariableStore::collect(std::string_view key, const AnyVariable& variable) {
  state_->collections[std::string(key)].variables.push_back(variable);
}

void VariableStore::collect(std::string_view key, const AnyOperand& operand) {
  if (&operand.environment() != state_->environment) {
    throw InvalidArgument(
        "{} cannot join the collection '{}': it is inside a traced loop, branch or function, or in another graph. "
        "Return it from there, and collect the result.",
        operand, key);
  }
  state_->collections[std::string(key)].operands.push_back(operand);
}

void VariableStore::collect(std::string_view key, Operation operation) {
  if (!operation.node() || operation.node()->graph != state_->environment) return;
  state_->collections[std::string(key)].operations.push_back(operation);
}

std::vector<AnyVariable> VariableStore::variables(std::string_view key) const {
  return collected(*state_, key, &State::Collection::variables);
}

std::vector<AnyOperand> VariableStore::operands(std::string_view key) const {
  return collected(*state_, key, &State::Collection::operands);
}

std::vector<Operation> VariableStore::operations(std::string_view key) const {
  return collected(*state_, key, &State::Collection::operations);
}

void VariableStore::clear(std::string_view key) { state_->collections.erase(std::string(key)); }

void VariableStore::add_saveable(Saveable saveable) {
  if (find(saveable.name) || std::ranges::count(state_->saveables, saveable.name, &Saveable::name) > 0) {
    throw AlreadyExists("the store already saves something called '{}'", saveable.name);
  }
  state_->saveables.push_back(std::move(saveable));
  if (state_->on_new_saveable) state_->on_new_saveable(state_->saveables.back());
}

std::vector<Saveable> VariableStore::saveables() const {
  std::vector<Saveable> saveables;
  for (const AnyVariable& variable : all()) saveables.push_back(variable.saveable());
  saveables.insert(saveables.end(), state_->saveables.begin(), state_->saveables.end());
  return saveables;
}

void VariableStore::on_new_saveable(std::function<void(const Saveable&)> callback) {
  state_->on_new_saveable = std::move(callback);
}

Operation VariableStore::initializer() const {
  const ControlDependencies after(scope(), state_->later_initializers);
  return initialize_with_tables(*this, state_->variables);
}

Operation VariableStore::local_initializer() const { return initialize_with_tables(*this, local()); }

}  // namespace runnel
