#pragma once

// Plans that run on eager operands.

#include <span>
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

  std::vector<AnyOperand> run(Eager& eager, std::span<const AnyOperand> inputs) {
    return run_eagerly(plan_, engine_, eager, inputs);
  }

 private:
  Graph no_functions_;
  Engine engine_;
  Plan plan_;
};

}  // namespace runnel
