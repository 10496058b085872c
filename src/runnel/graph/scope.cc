#include "runnel/graph/scope.h"

#include <algorithm>

#include "runnel/base/hash.h"
#include "runnel/graph/function_builder.h"
#include "runnel/graph/node_rules.h"
#include "runnel/graph/scope_settings.h"

namespace runnel {
namespace {

thread_local ScopeSettings* innermost = nullptr;

Environment& environment_of(Scope scope) { return current_environment(scope.environment()); }

bool builds_graph(Scope scope) { return !environment_of(scope).is_eager(); }

bool has_exact_name(Scope scope) {
  const ScopeSettings* settings = scope_settings(scope.environment());
  return settings && settings->exact_name;
}

const Node& node_in(Scope scope, NodeRef ref) {
  if (!ref.node) throw InvalidArgument("an op of a graph cannot refer to an eager or empty operation");
  if (ref.node->graph != &environment_of(scope)) throw InvalidArgument("node '{}' is in another graph", ref.node->name);
  return *ref.node;
}

/// TensorFlow refuses a graph that has a node with any other character in its name.
void check_characters(std::string_view name) {
  const auto is_allowed = [](char c) {
    const bool is_letter = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
    return is_letter || (c >= '0' && c <= '9') || std::string_view("_.-/>").find(c) != std::string_view::npos;
  };
  if (!std::ranges::all_of(name, is_allowed)) {
    throw InvalidArgument("'{}' cannot name a node. Use letters, digits and the characters _ . - / >", name);
  }
}

bool takes_seeds(const Signature& signature) {
  return std::ranges::any_of(signature.attrs, [](const AttrDef& def) { return def.name == std::string_view("seed2"); });
}

bool is_unset(const AttrValue* seed) { return !seed || *seed == AttrValue(0); }

/// An eager context keeps one stream for each op and set of attributes, which moves on with every call. Naming the
/// stream after the call keeps streams apart without making a new one each time.
int64_t eager_stream(const Op& op, std::span<const AnyOperand> inputs, const Attrs& attrs) {
  size_t hash = hash_combine(std::hash<std::string>()(op.name()), attrs.hash());
  for (const AnyOperand& input : inputs) hash = hash_combine(hash, static_cast<size_t>(input.dtype()));
  return static_cast<int64_t>(hash | 1);  // Two zero seeds would ask for random ones.
}

}  // namespace

const ScopeSettings* scope_settings(const Environment& environment) {
  const ScopeSettings* settings = innermost;
  const FunctionBuilder* builder = settings ? FunctionBuilder::tracing(environment) : nullptr;
  const Environment* current = builder ? &builder->body() : &environment;
  while (settings && settings->environment != current) settings = settings->outer;
  return settings;
}

void ScopeSettings::fill_seeds(const Op& op, std::span<const AnyOperand> inputs, Attrs& attrs) const {
  if (!seeded_ops || !takes_seeds(op.signature)) return;
  if (!is_unset(attrs.find("seed")) || !is_unset(attrs.find("seed2"))) return;
  attrs.set("seed2", environment->is_eager() ? eager_stream(op, inputs, attrs) : ++*seeded_ops);
  attrs.set("seed", seed);
}

ScopeGuard::ScopeGuard(Scope scope, bool needed) {
  if (!needed) return;
  const ScopeSettings* enclosing = scope_settings(scope.environment());
  settings_ = enclosing ? std::make_unique<ScopeSettings>(*enclosing) : std::make_unique<ScopeSettings>();
  settings_->environment = &environment_of(scope);
  settings_->outer = std::exchange(innermost, settings_.get());
}

ScopeGuard::~ScopeGuard() {
  if (!settings_) return;
  // A guard that is a member, or on the heap, may end before one that began after it.
  ScopeSettings** link = &innermost;
  while (*link && *link != settings_.get()) link = &(*link)->outer;
  if (*link) *link = settings_->outer;
}

NameScope::NameScope(Scope scope, std::string_view name) : ScopeGuard(scope, builds_graph(scope)) {
  if (name.empty()) throw InvalidArgument("a name scope needs a name");
  if (auto* graph = dynamic_cast<Graph*>(&environment_of(scope))) {
    check_characters(name);
    settings()->name_prefix = graph->unique_name(settings()->name_prefix + std::string(name)) + "/";
  }
}

ExactName::ExactName(Scope scope, std::string_view name) : ScopeGuard(scope, builds_graph(scope)) {
  if (name.empty()) throw InvalidArgument("an op's name cannot be empty");
  if (!settings()) return;
  check_characters(name);
  settings()->exact_name = std::make_shared<std::string>(name);
}

HoldExactName::HoldExactName(Scope scope) : ScopeGuard(scope, has_exact_name(scope)) {
  if (settings()) settings()->exact_name = nullptr;
}

HoldEveryExactName::HoldEveryExactName() {
  for (ScopeSettings* settings = innermost; settings; settings = settings->outer) {
    if (settings->exact_name) held_.emplace_back(settings, std::move(settings->exact_name));
  }
}

HoldEveryExactName::~HoldEveryExactName() {
  for (auto& [settings, name] : held_) settings->exact_name = std::move(name);
}

ControlDependencies::ControlDependencies(Scope scope, std::span<const NodeRef> nodes)
    : ScopeGuard(scope, builds_graph(scope)) {
  if (!settings()) return;
  for (const NodeRef node : nodes) settings()->control_inputs.push_back(&node_in(scope, node));
  remove_repeats(settings()->control_inputs);
}

NoControlDependencies::NoControlDependencies(Scope scope) : ScopeGuard(scope, builds_graph(scope)) {
  if (settings()) settings()->control_inputs.clear();
}

DeviceScope::DeviceScope(Scope scope, std::string device) : ScopeGuard(scope, true) {
  settings()->device = std::move(device);
}

ColocateWith::ColocateWith(Scope scope, NodeRef node) : ScopeGuard(scope, builds_graph(scope)) {
  if (!settings()) return;
  const Node& partner = node_in(scope, node);
  std::vector<std::string>& groups = settings()->colocation_groups;
  for (const std::string& group : partner.attrs.get_or<std::vector<std::string>>("_class", {"loc:@" + partner.name})) {
    if (std::ranges::count(groups, group) == 0) groups.push_back(group);
  }
}

RandomSeed::RandomSeed(Scope scope, int64_t seed) : ScopeGuard(scope, true) {
  settings()->seed = seed;
  settings()->seeded_ops = std::make_shared<int64_t>(0);
}

}  // namespace runnel
