#pragma once

// More guards like those of scope.h, and what all of them together ask for at present.

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "runnel/graph/scope.h"

namespace runnel {

/// Gives a node's device. The node comes with the one that a `DeviceScope` asks for, if any.
using DeviceFunction = std::function<std::string(const NodeSpec&)>;

/// Lets a function place each node, after the functions of the enclosing guards have.
class DeviceChooser : ScopeGuard {
 public:
  [[nodiscard]] DeviceChooser(Scope scope, DeviceFunction choose);
};

/// Sets attributes on the nodes that leave them at their defaults. A name that starts with "_" goes on every node, and
/// any other on those whose op has it.
class AttributeScope : ScopeGuard {
 public:
  [[nodiscard]] AttributeScope(Scope scope, const Attrs& attrs);
};

/// Puts variables, queues and tables in a container. Those of one name in two containers are different.
class ContainerScope : AttributeScope {
 public:
  [[nodiscard]] ContainerScope(Scope scope, std::string container)
      : AttributeScope(scope, {{"container", std::move(container)}}) {}
};

/// What this thread's guards ask of the next op.
struct ScopeState {
  /// Where it goes: the scope's environment, or the body of a function that is being traced inside it.
  Environment* environment = nullptr;
  /// Empty, or ending in "/".
  std::string name_prefix;
  std::string device;
  DeviceFunction device_function;
  /// The names of the nodes to stay beside.
  std::vector<std::string> colocated_with;
  std::vector<const Node*> control_dependencies;
  Attrs attrs;
  std::string container;
  std::optional<int64_t> random_seed;
};

/// The state of this thread's guards for `scope`.
ScopeState current_state(Scope scope);

}  // namespace runnel
