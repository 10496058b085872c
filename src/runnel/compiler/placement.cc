#include <algorithm>
#include <array>

#include "runnel/compiler/offload.h"
#include "runnel/compiler/overlap.h"
#include "runnel/graph/variable_state.h"

namespace runnel {
namespace {

// The host is through this many integers before a device has started on them.
constexpr int64_t max_index_elements = 4096;

bool any_array(const Trace& trace, const Task& task, FunctionRef<bool(const Array&)> test) {
  const auto passes = [&](ArrayId id) { return test(trace.arrays[id]); };
  return std::ranges::any_of(task.inputs, passes) || std::ranges::any_of(task.outputs, passes);
}

bool may_leave_host(const Trace& trace, const Task& task) {
  // A ref variable's earlier reads see its writes, so it has to stay in one piece of memory.
  const auto is_bound_to_host = [&](const Array& array) {
    return !is_plain(array.dtype) || array.shape.size() == 0 ||
           (array.replaces != no_array && trace.variables[array.variable].state->is_ref());
  };
  const bool fails_unforeseeably = task.is_pinned && !task.as<CrossEntropy>();
  return task.primitive && !task.is_steady && !fails_unforeseeably && !any_array(trace, task, is_bound_to_host);
}

/// Loop counters, sizes and labels, which the host is likely to need again.
bool is_index_arithmetic(const Trace& trace, const Task& task) {
  return !any_array(trace, task, [](const Array& array) {
    return floats.contains(array.dtype) || array.shape.size() > max_index_elements ||
           (array.source == Array::Source::variable && !array.is_steady);
  });
}

std::vector<size_t> find_candidates(const Trace& trace) {
  std::vector<size_t> candidates;
  std::vector<bool> is_from_device(trace.arrays.size());
  for (size_t i = 0; i < trace.tasks.size(); ++i) {
    const Task& task = trace.tasks[i];
    const bool reads_device = std::ranges::any_of(task.inputs, [&](ArrayId id) { return is_from_device[id]; });
    if (!may_leave_host(trace, task) || (!reads_device && is_index_arithmetic(trace, task))) continue;
    candidates.push_back(i);
    for (const ArrayId output : task.outputs) is_from_device[output] = true;
  }
  return candidates;
}

void keep_writers_together(const Trace& trace, std::vector<std::optional<Step>>& steps) {
  std::vector<bool> is_written_on_host(trace.variables.size());
  const auto stays = [&](const Array& array) {
    return array.replaces != no_array && is_written_on_host[array.variable];
  };
  for (bool has_changed = true; std::exchange(has_changed, false);) {
    for (size_t i = 0; i < steps.size(); ++i) {
      const Task& task = trace.tasks[i];
      if (steps[i] && std::ranges::none_of(task.outputs, [&](ArrayId id) { return stays(trace.arrays[id]); })) continue;
      steps[i].reset();
      for (const ArrayId output : task.outputs) {
        const Array& array = trace.arrays[output];
        if (array.replaces != no_array && !stays(array)) has_changed = is_written_on_host[array.variable] = true;
      }
    }
  }
}

std::string_view kind_of(const Trace& trace, const PlannedStep& planned) {
  constexpr std::array<std::string_view, std::variant_size_v<Primitive>> primitives{
      "map", "copy", "pad", "concat", "matmul", "conv", "pool", "softmax", "cross-entropy"};
  const Task& task = planned.task;
  if (planned.is_transfer) {
    if (!planned.on_device) return "staging";
    if (!trace.arrays[task.inputs[0]].on_device) return "upload";
    return trace.arrays[task.outputs[0]].on_device ? "snapshot" : "download";
  }
  if (task.primitive) return primitives[task.primitive->index()];
  return planned.step.run ? "check" : "kernel";
}

}  // namespace

std::vector<std::optional<Step>> prepare_on_device(const Trace& trace, std::span<const StepOptions> options,
                                                   Device& device, ThreadPool& pool) {
  std::vector<std::optional<Step>> steps(trace.tasks.size());
  const std::vector<size_t> candidates = find_candidates(trace);
  // Preparing may mean compiling.
  pool.run(std::ssize(candidates), [&](int64_t i) {
    const Task& task = trace.tasks[candidates[i]];
    try {
      steps[candidates[i]] = device.prepare(*task.primitive, options[candidates[i]]);
    } catch (...) {
      rethrow_with_context(task.origin->describe());
    }
  });
  keep_writers_together(trace, steps);
  return steps;
}

bool takes_device_tensor(const Instruction& instruction) {
  if (!is_collective(instruction)) return false;
  const std::string_view op = instruction.source->name();
  return op.starts_with("CollectiveReduce") || op.starts_with("CollectiveGather");
}

void choose_outputs_to_stay(Trace& trace, const Region& region) {
  if (std::ranges::none_of(region.instructions, takes_device_tensor)) return;
  for (Trace::Output& output : trace.outputs) {
    // Integers may decide shapes, which only the host can do.
    output.may_stay_on_device = floats.contains(trace.arrays[output.view.array].dtype) &&
                                std::ranges::find(region.results, output.slot) == region.results.end();
  }
}

std::string describe_placement(const Segment& segment) {
  std::string text;
  for (const PlannedStep& planned : segment.steps) {
    const Task& task = planned.task;
    const ArrayId subject = task.outputs.empty() ? no_array : task.outputs[0];
    text += fmt::format("{} {} {} {}\n", planned.on_device ? segment.device->name() : "cpu",
                        kind_of(segment.trace, planned),
                        subject == no_array ? Shape() : segment.trace.arrays[subject].shape, task.origin->describe());
  }
  return text;
}

}  // namespace runnel
