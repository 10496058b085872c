// Scopes, `get_variable` and `Weights`: how a variable comes by its name and its defaults.

#include <algorithm>
#include <atomic>
#include <list>
#include <mutex>

#include "runnel/variables/store_state.h"

namespace runnel {

struct VariableScope::State {
  const Environment* environment = nullptr;
  State* outer = nullptr;  // The thread's previous scope, for any environment.
  std::string name;
  VariableScopeOptions options;  // With the enclosing scopes' filled in.
  /// Under reuse, names are counted from the scope's start, so that the same code comes to the same ones again.
  std::shared_ptr<std::set<std::string>> names_since_reuse;
  std::optional<NameScope> op_names;
};

namespace {

using ScopeState = VariableScope::State;
using NextGetter = std::function<AnyVariable(VariableRequest)>;

thread_local ScopeState* innermost_scope = nullptr;
thread_local RememberWeights* innermost_memory = nullptr;

const ScopeState* current_scope(Scope scope) {
  const ScopeState* state = innermost_scope;
  while (state && !lead_to_same_place(*state->environment, scope.environment())) state = state->outer;
  return state;
}

std::string name_in_scope(Scope scope, std::string_view name) {
  const std::string prefix = VariableScope::current_name(scope);
  return fmt::format("{}{}{}", prefix, prefix.empty() || name.empty() ? "" : "/", name);
}

std::string unique_name_in_scope(Scope scope, std::string_view name) {
  std::string full_name = name_in_scope(scope, name);
  VariableStore* store = VariableStore::current(scope);
  if (!store) return full_name;
  const ScopeState* enclosing = current_scope(scope);
  std::set<std::string>& in_store = store->state().scope_names;
  std::set<std::string>& taken = enclosing && enclosing->names_since_reuse ? *enclosing->names_since_reuse : in_store;
  full_name = first_free_name(full_name, [&](const std::string& candidate) { return taken.contains(candidate); });
  taken.insert(full_name);
  in_store.insert(full_name);
  return full_name;
}

/// For the options of a variable or of an inner scope.
template <class Options>
void inherit(Options& options, const VariableScopeOptions& defaults) {
  if (!options.reuse) options.reuse = defaults.reuse;
  if (options.dtype == DType::invalid) options.dtype = defaults.dtype;
  if (!options.initializer) options.initializer = defaults.initializer;
  if (!options.regularizer && options.trainable) options.regularizer = defaults.regularizer;
  options.trainable = options.trainable && defaults.trainable;
}

VariableGetter chained(const VariableGetter& inner, const VariableGetter& outer) {
  if (!inner || !outer) return inner ? inner : outer;
  return [=](VariableRequest request, const NextGetter& next) {
    return inner(std::move(request), [&](VariableRequest passed) { return outer(std::move(passed), next); });
  };
}

std::unique_ptr<ScopeState> enter(Scope scope, std::string full_name, std::string_view op_prefix,
                                  VariableScopeOptions options) {
  auto state = std::make_unique<ScopeState>();
  if (const ScopeState* enclosing = current_scope(scope)) {
    inherit(options, enclosing->options);
    if (!options.partitioner) options.partitioner = enclosing->options.partitioner;
    options.getter = chained(options.getter, enclosing->options.getter);
    state->names_since_reuse = enclosing->names_since_reuse;
  }
  if (options.reuse.value_or(Reuse::never) == Reuse::never) {
    state->names_since_reuse = nullptr;
  } else if (!state->names_since_reuse) {
    state->names_since_reuse = std::make_shared<std::set<std::string>>();
  }
  if (options.names_ops && !op_prefix.empty()) state->op_names.emplace(scope, op_prefix);
  state->environment = &scope.environment();
  state->name = std::move(full_name);
  state->options = std::move(options);
  state->outer = std::exchange(innermost_scope, state.get());
  return state;
}

/// The graph or eager context in which variables for `scope` live.
Environment& home_of(Scope scope) {
  if (const VariableStore* store = VariableStore::current(scope)) return store->scope().environment();
  const FunctionBuilder* builder = FunctionBuilder::tracing(scope.environment());
  if (!builder || scope.environment().is_eager()) return scope.environment();
  if (FunctionBuilder::tracing(builder->library())) return builder->library();
  if (FunctionBuilder::tracing(default_environment())) return default_environment();
  throw FailedPrecondition(
      "a layer is first used inside a traced function, where it cannot tell which eager context its variables belong "
      "to. Make a VariableStore first, or use it once outside.");
}

void check_same(const AnyVariable& variable, DType dtype, const Shape& shape) {
  if ((dtype == DType::invalid || dtype == variable.dtype()) && shape.compatible_with(variable.shape())) return;
  throw InvalidArgument("variable '{}' was made as {}{}, but is now wanted as {}{}", variable.name(), variable.dtype(),
                        variable.shape(), dtype == DType::invalid ? variable.dtype() : dtype, shape);
}

AnyVariable make_variable(Environment& home, const VariableRequest& request) {
  const VariableOptions& options = request.options;
  const AtTopLevel top(home);
  AnyVariable variable(home, {options.dtype, request.shape}, options.initializer, request.name,
                       {.trainable = options.trainable, .local = options.local, .part = options.part});
  if (VariableStore* store = VariableStore::current(home)) {
    if (options.regularizer) store->state().regularized.emplace_back(variable, options.regularizer);
    for (const std::string& key : options.collections) store->collect(key, variable);
  }
  return variable;
}

AnyVariable find_or_make(Environment& home, const VariableRequest& request) {
  const VariableStore* store = VariableStore::current(home);
  const std::optional<AnyVariable> found = store ? store->find(request.name) : std::nullopt;
  const Reuse reuse = request.options.reuse.value_or(Reuse::never);
  if (!found && reuse == Reuse::always) throw NotFound("there is no variable '{}' to reuse", request.name);
  if (!found) return make_variable(home, request);
  if (reuse == Reuse::never) {
    throw AlreadyExists("variable '{}' exists already. To share it, set reuse to Reuse::if_present.", request.name);
  }
  check_same(*found, request.options.dtype, request.shape);
  return *found;
}

AnyVariable fulfil_in(Environment& home, Scope scope, VariableRequest request) {
  const ScopeState* enclosing = current_scope(scope);
  if (!enclosing || !enclosing->options.getter) return find_or_make(home, request);
  return enclosing->options.getter(std::move(request),
                                   [&](const VariableRequest& passed) { return find_or_make(home, passed); });
}

/// The variables that one `Weights` has in one store, or in one environment that has none.
struct Binding {
  /// Whether `scope` leads to its environment, and not just to a later graph at the same address.
  bool serves(Scope scope) const {
    if (!lead_to_same_place(*home, scope.environment())) return false;
    auto* graph = dynamic_cast<Graph*>(home);
    return graph ? graph->unique_name(mark) != mark : is_eager;
  }

  Environment* home;
  bool is_eager;
  std::string mark;  // A name that its graph has given out.
  std::string full_name;
  std::vector<std::pair<std::string, AnyVariable>> variables;
};

}  // namespace

VariableScope::VariableScope(Scope scope, std::string_view name, VariableScopeOptions options) {
  std::string full_name = options.unique ? unique_name_in_scope(scope, name) : name_in_scope(scope, name);
  state_ = enter(scope, std::move(full_name), name, std::move(options));
}

VariableScope::VariableScope(Scope scope, const Weights& weights)
    : state_(enter(scope, weights.full_name(scope), weights.name(), {})) {}

VariableScope::~VariableScope() {
  // A scope that is a member, or on the heap, may end before one that began after it.
  State** link = &innermost_scope;
  while (*link && *link != state_.get()) link = &(*link)->outer;
  if (*link) *link = state_->outer;
}

std::string VariableScope::current_name(Scope scope) {
  const State* state = current_scope(scope);
  return state ? state->name : "";
}

Partitioner current_partitioner(Scope scope) {
  const ScopeState* state = current_scope(scope);
  return state ? state->options.partitioner : nullptr;
}

VariableRequest request_in_scope(Scope scope, std::string_view name, const Shape& shape, VariableOptions options) {
  if (name.empty()) throw InvalidArgument("a variable needs a name");
  if (const ScopeState* state = current_scope(scope)) inherit(options, state->options);
  if (options.dtype == DType::invalid) options.dtype = DType::float32;
  if (!options.initializer)
    options.initializer = floats.contains(options.dtype) ? init::glorot_uniform() : init::zeros();
  return {name_in_scope(scope, name), shape, std::move(options)};
}

AnyVariable fulfil(Scope scope, VariableRequest request) {
  Environment& home = store_for(scope, request.name).scope().environment();
  return fulfil_in(home, scope, std::move(request));
}

AnyVariable get_variable(Scope scope, std::string_view name, const Shape& shape, VariableOptions options) {
  return fulfil(scope, request_in_scope(scope, name, shape, std::move(options)));
}

struct Weights::State {
  struct Use {
    bool has_lost_store() const { return store && store->expired(); }

    std::optional<std::weak_ptr<VariableStore::State>> store;
    Binding binding;
  };

  /// Moves it to the front, as the last one used. With no current store, any of that environment will do.
  Binding& binding_for(Scope scope) {
    const VariableStore* store = VariableStore::current(scope);
    const auto found = std::ranges::find_if(uses, [&](const Use& use) {
      return store ? use.store && use.store->lock().get() == &store->state() : use.binding.serves(scope);
    });
    if (found != uses.end()) {
      if (found->has_lost_store()) found->store.reset();
      uses.splice(uses.begin(), uses, found);
      return found->binding;
    }
    static std::atomic<int64_t> count = 0;
    Environment& home = home_of(scope);
    std::string mark = fmt::format("_weights_{}", ++count);
    if (auto* graph = dynamic_cast<Graph*>(&home)) mark = graph->unique_name(mark);
    // The new one hides these for good, and eager variables would hold on to their memory.
    std::erase_if(uses, [&](const Use& use) { return use.has_lost_store() && use.binding.home == &home; });
    uses.push_front({.binding = {&home, home.is_eager(), std::move(mark), unique_name_in_scope(scope, name), {}}});
    if (store) uses.front().store = store->state().weak_from_this();
    return uses.front().binding;
  }

  std::string name;
  std::recursive_mutex mutex;
  std::list<Use> uses;
  std::map<std::pair<std::string, int64_t>, std::shared_ptr<State>> remembered;
};

RememberWeights::RememberWeights(Weights maker)
    : maker_(std::move(maker)), outer_(std::exchange(innermost_memory, this)) {}

RememberWeights::~RememberWeights() { innermost_memory = outer_; }

Weights::Weights(std::string name) : state_(std::make_shared<State>()) {
  if (name.empty()) throw InvalidArgument("a layer's weights need a name");
  state_->name = name;
  if (!innermost_memory) return;
  const int64_t earlier = std::ranges::count(innermost_memory->names_made_, name);
  innermost_memory->names_made_.push_back(name);
  State& maker = *innermost_memory->maker_.state_;
  const std::scoped_lock lock(maker.mutex);
  state_ = maker.remembered.try_emplace({std::move(name), earlier}, state_).first->second;
}

AnyVariable Weights::get(Scope scope, std::string_view name, const Shape& shape, VariableOptions options) const {
  const std::scoped_lock lock(state_->mutex);
  Binding& binding = state_->binding_for(scope);
  for (const auto& [known, variable] : binding.variables) {
    if (known != name) continue;
    check_same(variable, options.dtype, shape);
    return variable;
  }
  VariableRequest request = request_in_scope(scope, name, shape, std::move(options));
  request.name = fmt::format("{}/{}", binding.full_name, name);
  AnyVariable variable = fulfil_in(*binding.home, scope, std::move(request));
  binding.variables.emplace_back(name, variable);
  return variable;
}

const std::string& Weights::name() const { return state_->name; }

std::string Weights::full_name(Scope scope) const {
  const std::scoped_lock lock(state_->mutex);
  return state_->binding_for(scope).full_name;
}

std::vector<AnyVariable> Weights::variables() const {
  const std::scoped_lock lock(state_->mutex);
  std::vector<AnyVariable> variables;
  // A graph has usually gone with its store, as that of `describe` has.
  const auto last = std::ranges::find_if(
      state_->uses, [](const State::Use& use) { return use.binding.is_eager || !use.has_lost_store(); });
  if (last == state_->uses.end()) return variables;
  for (const auto& [name, variable] : last->binding.variables) variables.push_back(variable);
  return variables;
}

}  // namespace runnel
