#include "runnel/graph/scope_state.h"

#include <algorithm>

#include "runnel/graph/function_builder.h"
#include "runnel/graph/scope_settings.h"

namespace runnel {

void ScopeSettings::complete(NodeSpec& node) const {
  for (const auto& [name, value] : attrs) {
    const std::vector<AttrDef>& declared = node.op->signature.attrs;
    const bool applies = name.starts_with('_') || std::ranges::count(declared, name, &AttrDef::name) > 0;
    if (applies && !node.attrs.find(name)) node.attrs.set(name, value);
  }
  if (device_function) node.device = device_function(node);
}

DeviceChooser::DeviceChooser(Scope scope, DeviceFunction choose) : ScopeGuard(scope, true) {
  if (!choose) throw InvalidArgument("a DeviceChooser needs a function");
  DeviceFunction& current = settings()->device_function;
  current = [outer = std::move(current), choose = std::move(choose)](NodeSpec node) {
    if (outer) node.device = outer(node);
    return choose(node);
  };
}

AttributeScope::AttributeScope(Scope scope, const Attrs& attrs) : ScopeGuard(scope, true) {
  for (const auto& [name, value] : attrs) settings()->attrs.set(name, value);
}

ScopeState current_state(Scope scope) {
  ScopeState state{.environment = &current_environment(scope.environment())};
  const ScopeSettings* settings = scope_settings(scope.environment());
  if (!settings) return state;
  state.name_prefix = settings->name_prefix;
  state.device = settings->device;
  state.device_function = settings->device_function;
  for (const std::string& group : settings->colocation_groups) {
    state.colocated_with.push_back(group.substr(group.find('@') + 1));
  }
  state.control_dependencies = settings->control_inputs;
  state.attrs = settings->attrs;
  state.container = settings->attrs.get_or<std::string>("container", "");
  if (settings->seeded_ops) state.random_seed = settings->seed;
  return state;
}

}  // namespace runnel
