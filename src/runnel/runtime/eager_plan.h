#pragma once

// Plans that run on eager operands.

#include <memory>
#include <mutex>
#include <span>
#include <unordered_map>
#include <vector>

#include "runnel/runtime/eager.h"
#include "runnel/runtime/plan.h"

namespace runnel {

/// Whether there is a device, and no `DeviceScope` of this thread keeps ops off it.
bool uses_device(const Eager& eager);
/// For the engine of a function that this thread is about to call.
inline Engine::Use use_for_function(const Eager& eager) {
  return uses_device(eager) ? Engine::Use::eager_function : Engine::Use::host_only;
}

/// Runs the plan of a function on eager operands: its `arguments`, and then its `captures`.
std::vector<AnyOperand> run_eagerly(Plan& plan, Engine& engine, Eager& eager, std::span<const AnyOperand> arguments,
                                    std::span<const AnyOperand> captures = {});

/// An eager op reaches a device as a program of one instruction, and so is placed, checked and copied as in a session.
class OpPlan {
 public:
  OpPlan(std::shared_ptr<Host> host, const BoundOp& op, OpState* state);

  std::vector<AnyOperand> run(Eager& eager, std::span<const AnyOperand> inputs);

 private:
  struct ForVariable {
    std::weak_ptr<Object> variable;
    std::shared_ptr<Plan> plan;
  };

  std::shared_ptr<Plan> plan_for(std::span<const AnyOperand> inputs);

  Graph no_functions_;
  Engine engine_;
  std::shared_ptr<const BoundOp> op_;
  OpState* state_;
  std::mutex mutex_;
  /// A segment serves one variable, and a plan keeps only so many, so each variable has a plan. Other calls are under
  /// null.
  std::unordered_map<const Object*, ForVariable> plans_;
  size_t next_sweep_ = 0;
};

}  // namespace runnel
