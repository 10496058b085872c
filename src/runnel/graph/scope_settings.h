#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "runnel/graph/scope.h"
#include "runnel/graph/scope_state.h"

namespace runnel {

/// What a guard and those around it ask of one environment's ops. What an op uses up is shared with inner guards.
struct ScopeSettings {
  const Environment* environment = nullptr;
  ScopeSettings* outer = nullptr;  // The thread's previous guard, for any environment.

  std::string name_prefix;
  std::shared_ptr<std::string> exact_name;  // Emptied by the op that takes it.
  std::vector<const Node*> control_inputs;
  std::string device;
  DeviceFunction device_function;
  Attrs attrs;
  std::vector<std::string> colocation_groups;
  int64_t seed = 0;
  std::shared_ptr<int64_t> seeded_ops;  // Null if there is no seed.

  /// Gives a node the attributes that it lacks, and then its device.
  void complete(NodeSpec& node) const;
  void fill_seeds(const Op& op, std::span<const AnyOperand> inputs, Attrs& attrs) const;
};

/// Those of this thread's innermost guard for `environment`, or null if it has none.
const ScopeSettings* scope_settings(const Environment& environment);

/// Adds a node as this thread's guards ask, which also waits for `after`.
Results add_guarded_node(Graph& graph, const Op& op, std::span<const AnyOperand> inputs, Attrs attrs,
                         std::span<const Node* const> after = {});

/// Hides all of this thread's guards' exact names while it lives. It is for code that builds ops before it knows their
/// environment, and so cannot use a `HoldExactName`.
class HoldEveryExactName {
 public:
  HoldEveryExactName();
  ~HoldEveryExactName();
  HoldEveryExactName(const HoldEveryExactName&) = delete;
  HoldEveryExactName& operator=(const HoldEveryExactName&) = delete;

 private:
  std::vector<std::pair<ScopeSettings*, std::shared_ptr<std::string>>> held_;
};

}  // namespace runnel
