#include "runnel/compiler/role.h"

#include <unordered_map>

#include "runnel/graph/op_spec.h"

namespace runnel {

Role role_of(const Op& op) {
  static const std::unordered_map<std::string_view, Role> roles{
      {"Const", Role::constant},
      {"NoOp", Role::forward},
      {"LoopCond", Role::forward},
      {"ControlTrigger", Role::trigger},
      {"Switch", Role::split},
      {"RefSwitch", Role::split},
      {"Merge", Role::merge},
      {"RefMerge", Role::merge},
      {"Enter", Role::enter},
      {"RefEnter", Role::enter},
      {"Exit", Role::exit},
      {"RefExit", Role::exit},
      {"NextIteration", Role::next_iteration},
      {"RefNextIteration", Role::next_iteration},
      {"PartitionedCall", Role::call},
      {"StatefulPartitionedCall", Role::call},
      {"RemoteCall", Role::call},
      {"BatchFunction", Role::call},  // Each run is a batch of its own.
      {"SymbolicGradient", Role::gradient},
      {"While", Role::loop},
      {"StatelessWhile", Role::loop},
      {"For", Role::counted_loop},
      {"If", Role::branch},
      {"StatelessIf", Role::branch},
      {"Case", Role::branch},
      {"StatelessCase", Role::branch},
  };
  if (op.spec.traits.is_identity) return Role::forward;
  const auto found = roles.find(op.name());
  return found == roles.end() ? Role::op : found->second;
}

}  // namespace runnel
