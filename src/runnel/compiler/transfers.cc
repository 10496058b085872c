// A *stage* is a run of steps on the device, which the host queues as one and then waits for. Transfers reach only the
// segment's host arena, which is staging memory, so a stage's addresses are the same in every run.

#include <algorithm>
#include <map>

#include "runnel/compiler/offload.h"
#include "runnel/compute/staging.h"
#include "runnel/graph/variable_state.h"

namespace runnel {
namespace {

using Side = Trace::Output::Side;

ArrayId add_twin(Trace& trace, ArrayId array, bool on_device) {
  return trace.add_array(
      {.dtype = trace.arrays[array].dtype, .shape = trace.arrays[array].shape, .on_device = on_device});
}

PlannedStep device_transfer(Segment& segment, ArrayId from, ArrayId to, const Instruction* origin) {
  return {.task = {.origin = origin, .inputs = {from}, .outputs = {to}},
          .step = segment.device->prepare_transfer(segment.trace.arrays[from].bytes()),
          .on_device = true,
          .is_transfer = true};
}

class TransferPlanner {
 public:
  explicit TransferPlanner(Segment& segment)
      : segment_(segment), trace_(segment.trace), twins_(trace_.arrays.size(), no_array) {}

  void run() {
    mark_arrays_on_device();
    auto steps_left = std::ranges::count(segment_.steps, true, &PlannedStep::on_device);
    for (PlannedStep& planned : std::exchange(segment_.steps, {})) {
      origin_ = planned.task.origin;
      if (planned.on_device) {
        add_on_device(std::move(planned));
        if (--steps_left == 0) download_outputs();  // Before a step on the host ends the stage.
      } else {
        add_on_host(std::move(planned));
      }
    }
    deliver_outputs();
    end_stage();
  }

 private:
  /// A variable lives on the device if the device uses it and the host does not write it.
  void mark_arrays_on_device() {
    std::vector<bool> is_used(trace_.variables.size());
    std::vector<bool> is_written_on_host(trace_.variables.size());
    for (const PlannedStep& planned : segment_.steps) {
      for (const ArrayId input : planned.task.inputs) {
        const Array& array = trace_.arrays[input];
        if (planned.on_device && array.source == Array::Source::variable) is_used[array.variable] = true;
      }
      for (const ArrayId output : planned.task.outputs) {
        Array& array = trace_.arrays[output];
        array.on_device = planned.on_device;
        if (array.replaces != no_array) (planned.on_device ? is_used : is_written_on_host)[array.variable] = true;
      }
    }
    for (const Trace::Output& output : trace_.outputs) {
      const Array& array = trace_.arrays[output.view.array];
      if (output.side == Side::device && array.source == Array::Source::variable) is_used[array.variable] = true;
    }
    for (size_t i = 0; i < trace_.variables.size(); ++i) {
      Array& initial = trace_.arrays[trace_.variables[i].initial];
      initial.on_device =
          is_used[i] && !is_written_on_host[i] && !initial.is_steady && !trace_.variables[i].state->is_ref();
    }
  }

  void add_on_device(PlannedStep planned) {
    if (const CrossEntropy* loss = planned.task.as<CrossEntropy>()) {
      add_on_host({.task = {.origin = origin_, .inputs = {planned.task.inputs[1]}, .is_pinned = true},
                   .step = prepare_label_check(*loss)});
    }
    for (ArrayId& input : planned.task.inputs) input = on_device(input);
    stage_writes_variable_ |= planned.writes_variable;
    stage_.push_back(std::move(planned));
  }

  /// The step goes ahead of the open stage, unless it needs its results or its effects.
  void add_on_host(PlannedStep planned) {
    Task& task = planned.task;
    for (ArrayId& input : task.inputs) input = on_host(input);
    if (!planned.step.run) {
      for (View& operand : task.operands) operand.array = on_host(operand.array);
    }
    // A pure op's bad index may as well be found before the updates as after them.
    const bool only_checks = (task.stage_kernel || (planned.step.run && !task.primitive)) && task.origin->is_pure();
    const bool has_effect = (task.is_pinned && !only_checks) || planned.writes_variable;
    if ((has_effect && stage_writes_variable_) ||
        std::ranges::find_first_of(task.inputs, stage_downloads_) != task.inputs.end()) {
      end_stage();
    }
    segment_.steps.push_back(std::move(planned));
  }

  void end_stage() {
    std::ranges::move(std::exchange(stage_, {}), std::back_inserter(segment_.steps));
    stage_downloads_.clear();
    stage_writes_variable_ = false;
  }

  ArrayId on_device(ArrayId array) {
    if (trace_.arrays[array].on_device) return array;
    if (twins_[array] != no_array) return twins_[array];
    const ArrayId twin = twins_[array] = add_twin(trace_, array, true);
    if (trace_.arrays[array].is_steady) {
      PlannedStep& upload = segment_.steady_steps.emplace_back(device_transfer(segment_, array, twin, origin_));
      upload.task.is_steady = trace_.arrays[twin].is_steady = true;
      upload.task.recipe = fmt::format("upload {}", trace_.arrays[twin].bytes());
      return twin;
    }
    const bool is_in_arena = trace_.arrays[array].source == Array::Source::computed && !trace_.arrays[array].escapes;
    stage_.push_back(
        device_transfer(segment_, is_in_arena ? array : copy_on_host(array, NextReader::device), twin, origin_));
    return twin;
  }

  ArrayId on_host(ArrayId array) {
    if (std::cmp_greater_equal(array, twins_.size()) || !trace_.arrays[array].on_device) return array;
    if (twins_[array] == no_array) {
      twins_[array] = add_twin(trace_, array, false);
      stage_.push_back(device_transfer(segment_, array, twins_[array], origin_));
      stage_downloads_.push_back(twins_[array]);
    }
    return twins_[array];
  }

  ArrayId copy_on_host(ArrayId array, NextReader reader) {
    const ArrayId twin = add_twin(trace_, array, false);
    const Copy copy{trace_.arrays[array].dtype, {trace_.arrays[array].shape.size()}, {.strides = {1}}};
    add_on_host({.task = {.origin = origin_, .primitive = copy, .inputs = {array}, .outputs = {twin}},
                 .step = prepare_staging(trace_.arrays[array].bytes(), reader),
                 .is_transfer = true});
    return twin;
  }

  /// The same elements on the device, in memory that nothing writes after the segment.
  ArrayId kept_on_device(ArrayId array) {
    const ArrayId source = on_device(array);
    const Array& original = trace_.arrays[source];
    if (original.source != Array::Source::variable && !original.is_steady) return source;
    const ArrayId copy = add_twin(trace_, source, true);
    stage_.push_back(device_transfer(segment_, source, copy, origin_));
    return copy;
  }

  bool stays(const Trace::Output& output) const {
    return output.side == Side::device ||
           (output.side == Side::where_made && trace_.arrays[output.view.array].on_device);
  }

  void download_outputs() {
    for (const Trace::Output& output : trace_.outputs) {
      if (!stays(output)) on_host(output.view.array);
    }
  }

  void deliver_outputs() {
    // Every transfer joins the last stage before a copy out of staging memory ends that.
    download_outputs();
    std::map<ArrayId, ArrayId> kept;
    for (const Trace::Output& output : trace_.outputs) {
      const ArrayId array = output.view.array;
      if (stays(output) && !kept.contains(array)) kept[array] = kept_on_device(array);
    }
    std::map<ArrayId, ArrayId> homes;
    for (Trace::Output& output : trace_.outputs) {
      const ArrayId array = output.view.array;
      if (!trace_.arrays[array].on_device && !stays(output)) continue;
      if (!stays(output) && !homes.contains(array)) homes[array] = copy_on_host(twins_[array], NextReader::host);
      output.view.array = (stays(output) ? kept : homes).at(array);
      trace_.arrays[array].escapes = false;
    }
    for (const Trace::Output& output : trace_.outputs) trace_.arrays[output.view.array].escapes = true;
  }

  Segment& segment_;
  Trace& trace_;
  std::vector<ArrayId> twins_;  // By array: the same elements on the other side.
  /// That of the latest step, which copies are blamed on.
  const Instruction* origin_ = trace_.first;
  std::vector<PlannedStep> stage_;
  std::vector<ArrayId> stage_downloads_;
  bool stage_writes_variable_ = false;
};

bool is_variable_on_device(const Array& array) { return array.on_device && array.source == Array::Source::variable; }

bool reads_in_place(const PlannedStep& planned, size_t input) {
  return planned.writes_variable && planned.reads_in_place[input];
}

/// A variable is locked for one stage at a time, so its contents last until they are overwritten or that stage ends.
std::vector<bool> find_contents_that_outlive(const Segment& segment) {
  constexpr int untouched = -1;
  constexpr int overwritten = -2;
  const std::vector<Array>& arrays = segment.trace.arrays;
  std::vector<int> stages(arrays.size(), untouched);
  std::vector<bool> outlives(arrays.size());
  int stage = 0;
  for (const PlannedStep& planned : segment.steps) {
    if (!planned.on_device) {
      ++stage;
      continue;
    }
    for (const ArrayId output : planned.task.outputs) {
      stages[output] = stage;
      if (arrays[output].replaces != no_array) stages[arrays[output].replaces] = overwritten;
    }
    for (size_t i = 0; i < planned.task.inputs.size(); ++i) {
      const ArrayId input = planned.task.inputs[i];
      if (!is_variable_on_device(arrays[input]) || reads_in_place(planned, i)) continue;
      if (stages[input] == untouched) stages[input] = stage;
      if (stages[input] != stage) outlives[input] = true;
    }
  }
  return outlives;
}

}  // namespace

void add_transfers(Segment& segment) { TransferPlanner(segment).run(); }

void add_snapshots(Segment& segment) {
  Trace& trace = segment.trace;
  const std::vector<bool> outlives = find_contents_that_outlive(segment);
  std::vector<ArrayId> snapshots(outlives.size(), no_array);
  const auto lasting = [&](ArrayId array, const Instruction* origin) {
    if (array == no_array || !outlives[array]) return array;
    if (snapshots[array] == no_array) {
      snapshots[array] = add_twin(trace, array, true);
      segment.steps.push_back(device_transfer(segment, array, snapshots[array], origin));
    }
    return snapshots[array];
  };
  for (PlannedStep& planned : std::exchange(segment.steps, {})) {
    Task& task = planned.task;
    const Instruction* origin = task.origin;
    for (size_t i = 0; i < task.inputs.size(); ++i) {
      if (!reads_in_place(planned, i)) task.inputs[i] = lasting(task.inputs[i], origin);
    }
    const std::vector<ArrayId> outputs = task.outputs;
    for (const ArrayId output : outputs) lasting(trace.arrays[output].replaces, origin);
    segment.steps.push_back(std::move(planned));
    for (const ArrayId output : outputs) lasting(output, origin);
  }
}

}  // namespace runnel
