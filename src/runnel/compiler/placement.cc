#include <algorithm>
#include <array>
#include <functional>

#include "runnel/compiler/offload.h"
#include "runnel/compute/device_tensor.h"
#include "runnel/graph/variable_state.h"

namespace runnel {
namespace {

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
  return task.primitive && !task.is_steady && !fails_unforeseeably && !task.origin->asks_for_cpu &&
         !any_array(trace, task, is_bound_to_host);
}

/// Work on a few integers or on single numbers: counters, sizes, seeds and rates.
bool is_slight(const Trace& trace, const Task& task) {
  return !any_array(
      trace, task, [](const Array& array) { return array.shape.size() > 1 && suits_device(array.dtype, array.shape); });
}

/// A counter goes where the work that it counts is, so that the two are one atomic change. Alone, it stays where it is.
bool touches_counter_on_device(const Trace& trace, const Task& task, bool has_other_work) {
  return any_array(trace, task, [&](const Array& array) {
    return array.source == Array::Source::variable && !array.is_steady &&
           (has_other_work || trace.variables[array.variable].state->was_written_on_device());
  });
}

/// For each task, whether it prepares indices or seeds that the host will read. On the device, each such result would
/// cut a stage in two.
std::vector<bool> find_work_for_host(const Trace& trace) {
  std::vector<bool> is_for_host(trace.tasks.size());
  std::vector<bool> is_wanted(trace.arrays.size());
  std::vector<bool> is_variable_wanted(trace.variables.size());
  const auto want = [&](ArrayId id) {
    is_wanted[id] = true;
    if (trace.arrays[id].source == Array::Source::variable) is_variable_wanted[trace.arrays[id].variable] = true;
  };
  const auto gives_what_is_wanted = [&](ArrayId id) {
    return is_wanted[id] || (trace.arrays[id].replaces != no_array && is_variable_wanted[trace.arrays[id].variable]);
  };
  const auto is_float = [](const Array& array) { return floats.contains(array.dtype); };
  // A variable is written after it is read, so its writers are found in a second pass.
  for (int pass = 0; pass < 2; ++pass) {
    for (size_t i = trace.tasks.size(); i-- > 0;) {
      const Task& task = trace.tasks[i];
      if (task.as<CrossEntropy>()) want(task.inputs[1]);
      is_for_host[i] = !task.primitive || (std::ranges::any_of(task.outputs, gives_what_is_wanted) &&
                                           (is_slight(trace, task) || !any_array(trace, task, is_float)));
      if (is_for_host[i]) std::ranges::for_each(task.inputs, want);
    }
  }
  return is_for_host;
}

/// Whether the task picks some rows of a table that would have to be uploaded, whole, in every run.
bool picks_from_host(const Trace& trace, const Task& task, const std::vector<bool>& is_from_device) {
  if (!task.as<PickRows>()) return false;
  const Array& table = trace.arrays[task.inputs[0]];
  return !is_from_device[task.inputs[0]] && !table.is_steady && table.source != Array::Source::variable &&
         table.bytes() > trace.arrays[task.outputs[0]].bytes();
}

std::vector<size_t> find_candidates(const Trace& trace) {
  const std::vector<bool> is_for_host = find_work_for_host(trace);
  std::vector<bool> is_from_device(trace.arrays.size());
  std::transform(trace.arrays.begin(), trace.arrays.end(), is_from_device.begin(), std::mem_fn(&Array::on_device));
  const bool has_other_work =
      std::ranges::any_of(trace.tasks, [&](const Task& task) { return !task.is_steady && !is_slight(trace, task); });
  std::vector<size_t> candidates;
  for (size_t i = 0; i < trace.tasks.size(); ++i) {
    const Task& task = trace.tasks[i];
    const bool reads_device = std::ranges::any_of(task.inputs, [&](ArrayId id) { return is_from_device[id]; });
    const bool suits_host =
        is_for_host[i] || (is_slight(trace, task) && !touches_counter_on_device(trace, task, has_other_work));
    if (!may_leave_host(trace, task) || (suits_host && !reads_device) || picks_from_host(trace, task, is_from_device)) {
      continue;
    }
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

/// A table that changes is read on the side that writes it, as an embedding is under an optimizer that has only a
/// kernel.
void keep_picks_with_writers(const Trace& trace, std::vector<std::optional<Step>>& steps) {
  std::vector<bool> is_on_device;
  for (const Trace::Variable& variable : trace.variables)
    is_on_device.push_back(variable.state->was_written_on_device());
  for (size_t i = 0; i < steps.size(); ++i) {
    for (const ArrayId output : trace.tasks[i].outputs) {
      const Array& array = trace.arrays[output];
      if (array.replaces != no_array) is_on_device[array.variable] = steps[i].has_value();
    }
  }
  for (size_t i = 0; i < steps.size(); ++i) {
    if (!trace.tasks[i].as<PickRows>()) continue;
    const Array& table = trace.arrays[trace.tasks[i].inputs[0]];
    if (table.source == Array::Source::variable && !table.is_steady && !is_on_device[table.variable]) steps[i].reset();
  }
}

std::string_view kind_of(const Trace& trace, const PlannedStep& planned) {
  constexpr std::array<std::string_view, std::variant_size_v<Primitive>> primitives{
      "map",  "copy",    "pad",           "concat", "matmul",  "conv",
      "pool", "softmax", "cross-entropy", "gather", "scatter", "random"};
  const Task& task = planned.task;
  if (planned.is_transfer) {
    if (!planned.on_device) return "staging";
    if (!trace.arrays[task.inputs[0]].on_device) return "upload";
    return trace.arrays[task.outputs[0]].on_device ? "snapshot" : "download";
  }
  if (task.primitive) return primitives[task.primitive->index()];
  return planned.step.run || task.stage_kernel ? "setup" : "kernel";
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
  keep_picks_with_writers(trace, steps);
  return steps;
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
