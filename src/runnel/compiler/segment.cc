#include "runnel/compiler/segment.h"

#include <algorithm>

#include "runnel/base/memory.h"
#include "runnel/compiler/fuse.h"
#include "runnel/compiler/offload.h"

namespace runnel {
namespace {

void drop_unused(Trace& trace) {
  std::vector<int> uses = trace.count_uses();
  std::vector<Task> kept;
  for (size_t i = trace.tasks.size(); i-- > 0;) {
    Task& task = trace.tasks[i];
    if (task.is_pinned || trace.writes_variable(task) ||
        std::ranges::any_of(task.outputs, [&](ArrayId output) { return uses[output] > 0; })) {
      kept.push_back(std::move(task));
    } else {
      for (const ArrayId input : task.inputs) --uses[input];
    }
  }
  std::ranges::reverse(kept);
  trace.tasks = std::move(kept);
}

/// A primitive that cannot be prepared becomes a step that throws, since the run may never reach it.
Step prepare_or_defer(const Primitive& primitive, const StepOptions& options) {
  try {
    return prepare_primitive(primitive, options);
  } catch (const Error&) {
    return {.run = [error = std::current_exception()](const StepArgs&) { std::rethrow_exception(error); }};
  }
}

bool has_steady_weights(const Trace& trace, const Task& task) {
  const Conv* conv = task.as<Conv>();
  const bool is_product = task.as<MatMul>() || (conv && conv->pass != Conv::Pass::filter_gradient);
  return is_product && !task.is_steady && trace.arrays[task.inputs[1]].is_steady;
}

/// Makes `product` read its weights in the form that its step asks for, and returns the step that makes that form.
PlannedStep pack_weights(Trace& trace, PlannedStep& product) {
  const Packing& packing = *product.step.packing;
  // A tensor starts on a cache line unless it is tiny.
  constexpr size_t granule = 1024;
  const auto bytes = static_cast<int64_t>(round_up(packing.bytes + 1, granule));
  const ArrayId packed = trace.add_array({.dtype = DType::uint8, .shape = {bytes}, .is_steady = true});
  const ArrayId weights = std::exchange(product.task.inputs[1], packed);
  return {.task = {.origin = product.task.origin,
                   .inputs = {weights},
                   .outputs = {packed},
                   .is_steady = true,
                   .recipe = packing.name},
          .step = {.run = [pack = packing.pack](const StepArgs& args) {
            pack(args.inputs[0], args.outputs[0], args.pool);
          }}};
}

/// An update reads its variable under the lock that it writes with, so that concurrent updates all count.
void find_reads_in_place(const Trace& trace, PlannedStep& planned) {
  const Task& task = planned.task;
  const Map& map = *task.as<Map>();
  for (size_t i = 0; i < task.inputs.size(); ++i) {
    const auto overwrites_it = [&](ArrayId output) { return trace.arrays[output].replaces == task.inputs[i]; };
    planned.reads_in_place.push_back(std::ranges::any_of(task.outputs, overwrites_it) &&
                                     is_dense(map.inputs[i].layout, map.shape));
  }
}

}  // namespace

void optimize(Trace& trace) {
  for (const auto pass : {fuse_inputs, fuse_epilogues, fuse_maps}) {
    pass(trace);
    drop_unused(trace);
  }
}

Segment prepare_segment(Trace trace, ThreadPool& pool, const std::shared_ptr<Device>& device) {
  std::vector<StepOptions> options;
  options.reserve(trace.tasks.size());
  for (const Task& task : trace.tasks) options.push_back({pool.threads(), has_steady_weights(trace, task)});
  std::vector<std::optional<Step>> device_steps;
  if (device) device_steps = prepare_on_device(trace, options, *device, pool);

  Segment segment;
  std::vector<Task> tasks = std::exchange(trace.tasks, {});
  for (size_t i = 0; i < tasks.size(); ++i) {
    PlannedStep planned{.task = std::move(tasks[i])};
    if (std::optional<Step> step = device ? std::move(device_steps[i]) : std::nullopt) {
      planned.step = *std::move(step);
      planned.on_device = true;
      segment.device = device;
    } else if (planned.task.primitive) {
      planned.step = prepare_or_defer(*planned.task.primitive, options[i]);
    }
    if (planned.step.packing) segment.steady_steps.push_back(pack_weights(trace, planned));
    planned.writes_variable = trace.writes_variable(planned.task);
    if (planned.writes_variable) find_reads_in_place(trace, planned);
    (planned.task.is_steady ? segment.steady_steps : segment.steps).push_back(std::move(planned));
  }
  segment.trace = std::move(trace);
  if (segment.device) {
    add_transfers(segment);
    add_snapshots(segment);
  }
  plan_memory(segment);
  return segment;
}

}  // namespace runnel
