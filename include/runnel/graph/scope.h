#pragma once

// Guards that say how ops are named, ordered, placed and seeded. Each holds until it is destroyed, for the ops that its
// own thread adds to its own environment. They nest. Only `RandomSeed` matters in eager execution.

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "runnel/graph/environment.h"

namespace runnel {

struct ScopeSettings;

/// The base of the guards, which changes the settings of a scope while it lives.
class ScopeGuard {
 public:
  ScopeGuard(const ScopeGuard&) = delete;
  ScopeGuard& operator=(const ScopeGuard&) = delete;

 protected:
  /// A guard that is not `needed` changes nothing and allocates nothing.
  ScopeGuard(Scope scope, bool needed);
  ~ScopeGuard();

  /// Starts as a copy of the enclosing guard's. Null unless the guard is needed.
  ScopeSettings* settings() const { return settings_.get(); }

 private:
  std::unique_ptr<ScopeSettings> settings_;
};

/// Puts "name/" before the names of nodes. A name that is in use becomes "name_1", "name_2" and so on.
class NameScope : ScopeGuard {
 public:
  [[nodiscard]] NameScope(Scope scope, std::string_view name);
};

/// Gives the next op exactly this name, with no prefix. Constants made from that op's literals do not count.
/// Adding the op throws if the name is taken.
class ExactName : ScopeGuard {
 public:
  [[nodiscard]] ExactName(Scope scope, std::string_view name);
};

/// Keeps an enclosing `ExactName` for a later op. A function made of several ops builds all but its last under one.
class HoldExactName : ScopeGuard {
 public:
  [[nodiscard]] explicit HoldExactName(Scope scope);
};

/// A node to wait for or to stay beside, given as itself or as one of its outputs. It is null in eager execution.
struct NodeRef {
  NodeRef(Operation operation) : node(operation.node()) {}
  NodeRef(const AnyOperand& operand) : node(operand.is_eager() ? nullptr : operand.endpoint().node) {}

  const Node* node;
};

/// Makes ops run after these, and after those of the enclosing guards.
class ControlDependencies : ScopeGuard {
 public:
  [[nodiscard]] ControlDependencies(Scope scope, std::span<const NodeRef> nodes);
  [[nodiscard]] ControlDependencies(Scope scope, std::initializer_list<NodeRef> nodes)
      : ControlDependencies(scope, std::span(nodes.begin(), nodes.size())) {}
};

/// Frees ops from the enclosing control dependencies, as a variable's initializer must be.
class NoControlDependencies : ScopeGuard {
 public:
  [[nodiscard]] explicit NoControlDependencies(Scope scope);
};

/// Asks for a device. "/device:CPU:0" keeps ops off the GPU of a session or an `Eager` that has one, and an empty name
/// leaves the choice open.
class DeviceScope : ScopeGuard {
 public:
  [[nodiscard]] DeviceScope(Scope scope, std::string device);
};

/// Asks for ops to be placed with `node`, through their `_class` attribute.
class ColocateWith : ScopeGuard {
 public:
  [[nodiscard]] ColocateWith(Scope scope, NodeRef node);
};

/// Seeds the random ops whose own `seed` and `seed2` are left at 0. Each draws other numbers than the rest, and a
/// program that makes the same calls in a new environment draws the same numbers again.
class RandomSeed : ScopeGuard {
 public:
  [[nodiscard]] RandomSeed(Scope scope, int64_t seed);
};

}  // namespace runnel
