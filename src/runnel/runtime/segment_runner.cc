#include "runnel/runtime/segment_runner.h"

#include <algorithm>

#include "runnel/graph/variable_state.h"
#include "runnel/runtime/profiler.h"

namespace runnel {
namespace {

/// Steps only read through the addresses of their inputs.
void* address_of(const Tensor& tensor) { return const_cast<void*>(tensor.data()); }

}  // namespace

SharedSegment::~SharedSegment() {
  if (segment_.device) segment_.device->drain();  // Its kernels go with it.
}

bool SharedSegment::accepts(std::span<const Tensor> slots) const {
  return std::ranges::all_of(segment_.trace.inputs, [&](const Trace::Input& input) {
    if (!input.guard.matches(slots[input.slot])) return false;
    if (input.variable && input.variable->lock() != slots[input.slot].item<Resource>().object) return false;
    // The guard sees only the variant around a tensor on a device.
    const DeviceTensor* held = segment_.device ? DeviceTensor::in(slots[input.slot]) : nullptr;
    return !held || held->shape() == segment_.trace.arrays[input.array].shape;
  });
}

std::shared_ptr<const SteadyArrays> SharedSegment::current_weights(Engine& engine) {
  const std::scoped_lock lock(mutex_);
  if (!weights_ || !weights_->are_current()) weights_ = engine.weights.derive(segment_, engine.pool, engine.resources);
  return weights_;
}

SegmentRunner::SegmentRunner(std::shared_ptr<SharedSegment> shared)
    : shared_(std::move(shared)),
      segment_(shared_->segment()),
      trace_(segment_.trace),
      addresses_(trace_.arrays.size()),
      tensors_(trace_.arrays.size()),
      held_(trace_.arrays.size()) {
  for (ArrayId id = 0; id < std::ssize(trace_.arrays); ++id) {
    if (segment_.places[id].kind == Place::Kind::constant) {
      tensors_[id] = &trace_.arrays[id].constant;
      bind(id, address_of(*tensors_[id]));
    } else if (segment_.places[id].kind == Place::Kind::held) {
      tensors_[id] = &held_[id];
      held_arrays_.push_back(id);
    }
  }
  std::ranges::copy_if(trace_.variables, std::back_inserter(changing_variables_),
                       [&](const Trace::Variable& variable) { return !trace_.arrays[variable.initial].is_steady; });
}

bool SegmentRunner::try_run(std::span<Tensor> slots, const Run& run) {
  if (!shared_->accepts(slots) || !bind_weights(run.engine)) return false;
  if (!segment_.device) {
    if (std::byte* arena = run.arena.reserve(segment_.arena_bytes); arena != arena_) bind_arena(arena);
  }
  if (!snapshot_variables()) {
    release_held();
    return false;
  }
  for (const Trace::Input& input : trace_.inputs) {
    if (input.array == no_array) continue;
    tensors_[input.array] = &slots[input.slot];
    bind(input.array, slots[input.slot].data());
  }
  if (segment_.device) {
    run_with_device(run);
  } else {
    run_steps(segment_.steps, run);
  }
  for (const Trace::Output& output : trace_.outputs) slots[output.slot] = tensor_of(output.view);
  for (const Trace::Output& output : trace_.outputs) held_[output.view.array].reset();
  for (const ValueId slot : trace_.releases) slots[slot].reset();
  return true;
}

bool SegmentRunner::bind_weights(Engine& engine) {
  if (weights_ && weights_->are_current()) return true;
  weights_ = nullptr;
  weights_ = shared_->current_weights(engine);
  if (!weights_) return false;
  for (ArrayId id = 0; id < std::ssize(addresses_); ++id) {
    if (segment_.places[id].kind != Place::Kind::steady) continue;
    tensors_[id] = weights_->arrays[id].get();
    bind(id, address_of(*tensors_[id]));
  }
  return true;
}

bool SegmentRunner::snapshot_variables() {
  for (const Trace::Variable& variable : changing_variables_) {
    if (const Array& array = trace_.arrays[variable.initial];
        segment_.device && segment_.places[variable.initial].kind != Place::Kind::held) {
      // A snapshot would fetch the elements from the device.
      if (variable.state->spec() != TensorSpec{array.dtype, array.shape}) return false;
      continue;
    }
    Tensor value = variable.state->snapshot().value;
    if (!trace_.arrays[variable.initial].fits(value)) return false;
    if (segment_.places[variable.initial].kind == Place::Kind::held) hold(variable.initial, std::move(value));
  }
  return true;
}

void SegmentRunner::bind_arena(std::byte* arena) {
  arena_ = arena;
  for (ArrayId id = 0; id < std::ssize(addresses_); ++id) {
    if (segment_.places[id].kind == Place::Kind::arena) bind(id, arena + segment_.places[id].offset);
  }
}

void SegmentRunner::bind(ArrayId root, void* address) {
  addresses_[root] = address;
  for (const ArrayId part : segment_.parts[root]) {
    addresses_[part] = static_cast<std::byte*>(address) + segment_.places[part].offset;
  }
}

void SegmentRunner::hold(ArrayId array, Tensor tensor) {
  held_[array] = std::move(tensor);
  bind(array, held_[array].data());
}

void SegmentRunner::release_held() {
  for (const ArrayId array : held_arrays_) held_[array].reset();
  kernel_tensors_.clear();
}

Tensor SegmentRunner::tensor_of(const View& view) const {
  const Tensor* whole = tensors_[view.array];
  if (!whole) return Tensor::wrap(trace_.arrays[view.array].dtype, view.shape, addresses_[view.array]);
  if (trace_.arrays[view.array].on_device) return DeviceTensor::boxed(DeviceTensor::in(*whole)->reshaped(view.shape));
  return whole->shape() == view.shape ? *whole : whole->reshaped(view.shape);
}

void SegmentRunner::bind_device_tensors() {
  const auto bind_if_on_device = [&](ArrayId id) {
    if (id != no_array && trace_.arrays[id].on_device) bind(id, DeviceTensor::in(*tensors_[id])->address());
  };
  for (const Trace::Input& input : trace_.inputs) bind_if_on_device(input.array);
  for (const Trace::Output& output : trace_.outputs) {
    const Array& array = trace_.arrays[output.view.array];
    if (Tensor& held = held_[output.view.array];
        array.on_device && array.source != Array::Source::input && !held.valid()) {
      held = DeviceTensor::boxed(DeviceTensor::allocate(*segment_.device, array.dtype, array.shape));
    }
    bind_if_on_device(output.view.array);
  }
}

void SegmentRunner::run_with_device(const Run& run) {
  DeviceContext& context = *run.engine.device;
  const std::scoped_lock turn(context.turn());
  try {
    const bool is_one_op = run.engine.use == Engine::Use::eager_op;
    if (std::byte* arena = context.reserve_staging(segment_.arena_bytes, is_one_op); arena != arena_) bind_arena(arena);
    std::byte* device_arena = context.reserve_arena(segment_.device_arena_bytes);
    bind_device_tensors();
    const PlannedStep* next = segment_.steps.data();
    for (DeviceStage& stage : shared_->stages()) {
      run_steps({next, stage.steps().data()}, run);
      if (run.deadline) run.check_still_wanted();
      is_one_op ? stage.start(addresses_, device_arena) : stage.run(addresses_, device_arena, run.profiler);
      next = std::to_address(stage.steps().end());
    }
    run_steps({next, std::to_address(segment_.steps.end())}, run);
  } catch (...) {
    release_held();
    throw;
  }
}

void SegmentRunner::run_steps(std::span<const PlannedStep> steps, const Run& run) {
  try {
    for (const PlannedStep* next = steps.data(); next != std::to_address(steps.end()); ++next) {
      if (!next->allocates.empty()) allocate_for(*next);
      if (next->lane_sizes.empty()) {
        run_one(*next, run, run.pool_for_step());
      } else {
        next = run_fork(next, run);
      }
      for (const ArrayId array : next->releases) held_[array].reset();
    }
  } catch (...) {
    release_held();
    throw;
  }
}

void SegmentRunner::allocate_for(const PlannedStep& planned) {
  try {
    for (const ArrayId array : planned.allocates)
      hold(array, Tensor(trace_.arrays[array].dtype, trace_.arrays[array].shape));
  } catch (...) {
    rethrow_with_context(planned.task.origin->describe());
  }
}

/// Gives the fork's last step.
const PlannedStep* SegmentRunner::run_fork(const PlannedStep* first, const Run& run) {
  SmallVector<const PlannedStep*, 16> starts{first};
  for (const int size : first->lane_sizes) starts.push_back(starts.back() + size);
  run.pool_for_step().run(std::ssize(first->lane_sizes), [&](int64_t lane) {
    for (const PlannedStep& planned : std::span(starts[lane], starts[lane + 1]))
      run_one(planned, run, ThreadPool::serial());
  });
  return starts.back() - 1;
}

void SegmentRunner::run_one(const PlannedStep& planned, const Run& run, ThreadPool& pool) {
  const auto start = run.profiler ? Profiler::Clock::now() : Profiler::Clock::time_point();
  try {
    if (run.deadline || run.engine.is_closed.load(std::memory_order_relaxed)) run.check_still_wanted();
    if (planned.writes_variable) {
      run_update(planned, pool);
    } else if (planned.step.run) {
      run_step(planned, pool);
    } else {
      run_kernel(planned, run);
    }
  } catch (...) {
    rethrow_with_context(planned.task.origin->describe());
  }
  if (run.profiler) {
    run.profiler->record(segment_, planned, start, pool.threads(), [&](ArrayId array) { return addresses_[array]; });
  }
}

void SegmentRunner::run_step(const PlannedStep& planned, ThreadPool& pool) {
  SmallVector<const void*, 8> from;
  SmallVector<void*, 4> to;
  for (const ArrayId input : planned.task.inputs) from.push_back(addresses_[input]);
  for (const ArrayId output : planned.task.outputs) to.push_back(addresses_[output]);
  std::optional<FetchQueue> fetches;
  if (!planned.fetches.empty()) fetches.emplace(arena_, planned.fetches);
  planned.step.run({from, to, arena_ + planned.scratch_offset, pool});
}

void SegmentRunner::run_update(const PlannedStep& planned, ThreadPool& pool) {
  const Task& task = planned.task;
  const auto variable_of = [&](ArrayId id) {
    const Array& array = trace_.arrays[id];
    return array.replaces == no_array ? nullptr : trace_.variables[array.variable].state;
  };
  SmallVector<VariableState*, 4> variables;
  for (const ArrayId output : task.outputs) {
    if (variable_of(output)) variables.push_back(variable_of(output));
  }
  VariableLock lock(variables);
  for (const ArrayId output : task.outputs) {
    const VariableState* variable = variable_of(output);
    if (variable && !trace_.arrays[output].fits(lock.value(*variable))) throw_variable_changed(*variable);
  }

  SmallVector<void*, 4> to;
  for (const ArrayId output : task.outputs) {
    to.push_back(variable_of(output) ? lock.writable(*variable_of(output)).data() : addresses_[output]);
  }
  SmallVector<const void*, 8> from;
  for (size_t i = 0; i < task.inputs.size(); ++i) {
    const ArrayId input = task.inputs[i];
    from.push_back(planned.reads_in_place[i] ? lock.value(*trace_.variables[trace_.arrays[input].variable].state).data()
                                             : addresses_[input]);
  }
  planned.step.run({from, to, arena_ + planned.scratch_offset, pool});

  for (const ArrayId output : task.outputs) {
    if (variable_of(output) && segment_.places[output].kind == Place::Kind::held)
      hold(output, lock.value(*variable_of(output)));
  }
}

void SegmentRunner::run_kernel(const PlannedStep& planned, const Run& run) {
  const Task& task = planned.task;
  const auto is_in_arena = [&](ArrayId array) { return segment_.places[array].kind == Place::Kind::arena; };
  kernel_tensors_.clear();
  kernel_tensors_.reserve(task.operands.size() + task.outputs.size());
  SmallVector<KernelContext::Input, 8> inputs;
  for (const View& operand : task.operands)
    inputs.push_back({&kernel_tensors_.emplace_back(tensor_of(operand)), false});
  for (const ArrayId output : task.outputs) {
    const bool fills_in_place = is_in_arena(output) && !task.rechecks;
    kernel_tensors_.push_back(fills_in_place ? tensor_of({output, trace_.arrays[output].shape}) : Tensor());
  }
  const std::span<Tensor> outputs = std::span(kernel_tensors_).last(task.outputs.size());

  const Instruction& origin = *task.origin;
  const KernelContext::Site site{run.pool_for_step(), run.engine.resources, origin.name, origin.state};
  if (task.rechecks) {
    origin.op->run(site, inputs, outputs);
  } else {
    call_kernel(task.kernel(), site, inputs, outputs, task.output_infos);
  }

  for (size_t i = 0; i < outputs.size(); ++i) {
    const ArrayId array = task.outputs[i];
    if (!trace_.arrays[array].fits(outputs[i])) {
      throw InvalidArgument("output {} should have shape {}, but it is {}", i, trace_.arrays[array].shape, outputs[i]);
    }
    if (!is_in_arena(array)) {
      hold(array, std::move(outputs[i]).retained());
    } else if (outputs[i].data() != addresses_[array]) {
      copy_elements(outputs[i].dtype(), outputs[i].data(), addresses_[array], outputs[i].size());
    }
  }
  kernel_tensors_.clear();
}

}  // namespace runnel
