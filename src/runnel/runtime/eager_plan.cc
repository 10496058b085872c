#include "runnel/runtime/eager_plan.h"

#include "runnel/base/denormals.h"
#include "runnel/graph/device_spec.h"
#include "runnel/graph/scope_settings.h"
#include "runnel/runtime/executor.h"

namespace runnel {
namespace {

/// A value from the device of another eager context goes by way of the host.
Tensor as_argument(const AnyOperand& operand, const Engine& engine) {
  std::shared_ptr<DeviceTensor> held = operand.is_on_gpu() && engine.device ? operand.device_tensor() : nullptr;
  const bool is_in_reach = held && &held->device() == engine.device->device().get();
  return is_in_reach ? DeviceTensor::boxed(std::move(held)) : operand.tensor().borrowed();
}

AnyOperand as_result(Tensor value, Eager& eager) {
  // A tape tells operands apart by their identity, so one that was only passed through needs a new one.
  if (const DeviceTensor* held = DeviceTensor::in(value)) return {eager, held->reshaped(held->shape())};
  return eager.constant(value.is_unique() ? std::move(value) : value.copy());
}

Program program_of(const std::shared_ptr<const BoundOp>& op, OpState* state) {
  Program program{.is_for_device = true};
  Instruction instruction{.source = &op->op(), .op = op, .state = state};
  for (const ArgType type : op->input_types()) instruction.inputs.push_back(program.add_value({.type = type}));
  for (const ArgType type : op->output_types()) instruction.outputs.push_back(program.add_value({.type = type}));
  program.arguments = instruction.inputs;
  program.main.results = instruction.outputs;
  program.main.instructions.push_back(std::move(instruction));
  finish(program);
  return program;
}

}  // namespace

bool uses_device(const Eager& eager) {
  if (!host_of(eager)->device) return false;
  const ScopeSettings* settings = scope_settings(eager);
  return !settings || !names_cpu(settings->device);
}

std::vector<AnyOperand> run_eagerly(Plan& plan, Engine& engine, Eager& eager, std::span<const AnyOperand> arguments,
                                    std::span<const AnyOperand> captures) {
  const FlushDenormals flush;
  const Lender<ScratchBuffer>::Loan arena = engine.arenas.borrow();
  const Run run{engine, *arena, std::nullopt};
  Executor executor(plan, run);
  size_t next = 0;
  for (const AnyOperand& argument : arguments) executor.set_argument(next++, as_argument(argument, engine));
  for (const AnyOperand& handle : captures) executor.set_argument(next++, handle.tensor().borrowed());
  executor.finish();
  std::vector<AnyOperand> results;
  for (Tensor& value : executor.take_results()) {
    if (!value.valid()) throw InvalidArgument("result {} is on a branch that was not taken", results.size());
    results.push_back(as_result(std::move(value), eager));
  }
  return results;
}

OpPlan::OpPlan(std::shared_ptr<Host> host, const BoundOp& op, OpState* state)
    : engine_(no_functions_, std::move(host), Engine::Use::eager_op),
      op_(std::make_shared<BoundOp>(op.op(), op.attrs())),
      state_(state) {}

std::vector<AnyOperand> OpPlan::run(Eager& eager, std::span<const AnyOperand> inputs) {
  return run_eagerly(*plan_for(inputs), engine_, eager, inputs);
}

std::shared_ptr<Plan> OpPlan::plan_for(std::span<const AnyOperand> inputs) {
  const bool has_variable = !inputs.empty() && !inputs[0].is_on_gpu() && variable_behind(inputs[0].tensor());
  const std::shared_ptr<Object> variable = has_variable ? inputs[0].tensor().values<Resource>()[0].object : nullptr;
  const std::scoped_lock lock(mutex_);
  if (plans_.size() > next_sweep_) {
    std::erase_if(plans_, [](const auto& entry) { return entry.first && entry.second.variable.expired(); });
    next_sweep_ = 2 * plans_.size();
  }
  ForVariable& known = plans_[variable.get()];
  if (!known.plan || known.variable.lock() != variable)
    known = {variable, std::make_shared<Plan>(program_of(op_, state_))};
  return known.plan;
}

}  // namespace runnel
