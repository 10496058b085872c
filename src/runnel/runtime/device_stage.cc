#include "runnel/runtime/device_stage.h"

#include <algorithm>

#include "runnel/graph/variable_state.h"
#include "runnel/runtime/profiler.h"

namespace runnel {
namespace {

// The values that a loop carries take turns in two or three blocks of memory.
constexpr size_t max_recordings = 4;
// Every command of this many stands between all those before and all those after, so that ordering them is linear.
constexpr int max_overlapping_commands = 256;

struct Access {
  uintptr_t begin;
  uintptr_t end;
  bool writes;
};
using Accesses = SmallVector<Access, 8>;

bool conflict(const Accesses& first, const Accesses& second) {
  for (const Access& a : first) {
    for (const Access& b : second) {
      if ((a.writes || b.writes) && a.begin < b.end && b.begin < a.end) return true;
    }
  }
  return false;
}

template <class T>
void keep_distinct(std::vector<T>& values) {
  std::ranges::sort(values);
  values.erase(std::unique(values.begin(), values.end()), values.end());
}

}  // namespace

DeviceStage::DeviceStage(const Segment& segment, std::span<const PlannedStep> steps)
    : segment_(segment), steps_(steps), variable_addresses_(segment.trace.variables.size()) {
  const Trace& trace = segment.trace;
  const auto note = [&](ArrayId id) {
    const Place::Kind kind = segment.places[id].kind;
    if (kind == Place::Kind::device_variable) {
      variable_numbers_.push_back(trace.arrays[id].variable);
    } else if (kind != Place::Kind::device_arena) {
      outside_.push_back(id);
    }
  };
  for (const PlannedStep& planned : steps) {
    std::ranges::for_each(planned.task.inputs, note);
    std::ranges::for_each(planned.task.outputs, note);
    for (const ArrayId output : planned.task.outputs) {
      const Array& array = trace.arrays[output];
      if (array.replaces != no_array) written_.push_back(trace.variables[array.variable].state);
      downloads_ |= !array.on_device;
    }
  }
  keep_distinct(variable_numbers_);
  keep_distinct(written_);
  keep_distinct(outside_);
  for (const int number : variable_numbers_) variables_.push_back(trace.variables[number].state);
}

void DeviceStage::run(std::span<void* const> addresses, std::byte* arena, Profiler* profiler) {
  run_locked(arena, /*waits=*/true, [&] { profiler ? run_timed(addresses, *profiler) : queue_or_replay(addresses); });
}

void DeviceStage::start(std::span<void* const> addresses, std::byte* arena) {
  run_locked(arena, downloads_, [&] {
    for (const PlannedStep& planned : steps_) queue_step(planned, addresses);
  });
}

void DeviceStage::run_locked(std::byte* arena, bool waits, FunctionRef<void()> queue) {
  VariableLock lock(variables_);
  arena_ = arena;
  for (const int number : variable_numbers_) {
    const Trace::Variable& variable = segment_.trace.variables[number];
    const Array& array = segment_.trace.arrays[variable.initial];
    variable_addresses_[number] = lock.on_device(*variable.state, segment_.device, array.dtype, array.shape);
    if (!variable_addresses_[number]) throw_variable_changed(*variable.state);
  }
  for (VariableState* variable : written_) lock.note_device_write(*variable);
  try {
    queue();
  } catch (...) {
    segment_.device->drain();  // The next run will use the staging memory.
    throw;
  }
  if (waits) segment_.device->synchronize();
}

void DeviceStage::queue_or_replay(std::span<void* const> addresses) {
  all_addresses_ = variable_addresses_;
  all_addresses_.push_back(arena_);
  for (const ArrayId array : outside_) all_addresses_.push_back(addresses[array]);
  const auto known = std::ranges::find(recordings_, all_addresses_, &Recording::addresses);
  if (known == recordings_.end()) {
    for (const PlannedStep& planned : steps_) queue_step(planned, addresses);
    if (recordings_.size() == max_recordings) recordings_.pop_back();
    recordings_.insert(recordings_.begin(), {all_addresses_});
    return;
  }
  std::rotate(recordings_.begin(), known, known + 1);
  std::function<void()>& replay = recordings_.front().replay;
  if (!replay) replay = segment_.device->record(ordered_commands(addresses));
  replay();
}

void DeviceStage::run_timed(std::span<void* const> addresses, Profiler& profiler) const {
  for (const PlannedStep& planned : steps_) {
    const Profiler::Clock::time_point start = Profiler::Clock::now();
    queue_step(planned, addresses);
    segment_.device->synchronize();
    profiler.record(segment_, planned, start, 1, [&](ArrayId array) { return address_of(array, addresses); });
  }
}

void* DeviceStage::address_of(ArrayId array, std::span<void* const> addresses) const {
  const Place& place = segment_.places[array];
  if (place.kind == Place::Kind::device_arena) return arena_ + place.offset;
  if (place.kind == Place::Kind::device_variable) return variable_addresses_[segment_.trace.arrays[array].variable];
  return addresses[array];
}

void DeviceStage::queue_step(const PlannedStep& planned, std::span<void* const> addresses) const {
  SmallVector<const void*, 8> from;
  SmallVector<void*, 4> to;
  for (const ArrayId input : planned.task.inputs) from.push_back(address_of(input, addresses));
  for (const ArrayId output : planned.task.outputs) to.push_back(address_of(output, addresses));
  try {
    planned.step.run({from, to, arena_ + planned.scratch_offset, ThreadPool::serial()});
  } catch (...) {
    rethrow_with_context(planned.task.origin->describe());
  }
}

/// A command waits for those that write what it touches or read what it writes, unless it already does through another.
std::vector<Device::Command> DeviceStage::ordered_commands(std::span<void* const> addresses) const {
  std::vector<Device::Command> commands;
  commands.reserve(steps_.size());
  std::vector<Accesses> accesses(steps_.size());
  for (int i = 0; i < std::ssize(steps_); ++i) {
    const PlannedStep& planned = steps_[i];
    commands.push_back({.queue = [this, &planned, addresses] { queue_step(planned, addresses); }});
    const auto note = [&](const void* start, size_t bytes, bool writes) {
      const auto begin = reinterpret_cast<uintptr_t>(start);
      if (bytes > 0) accesses[i].push_back({begin, begin + bytes, writes});
    };
    const std::vector<Array>& arrays = segment_.trace.arrays;
    for (const ArrayId id : planned.task.inputs) note(address_of(id, addresses), arrays[id].bytes(), false);
    for (const ArrayId id : planned.task.outputs) note(address_of(id, addresses), arrays[id].bytes(), true);
    note(arena_ + planned.scratch_offset, planned.step.scratch_bytes, true);
    if (i > 0 && i % max_overlapping_commands == 0) note(nullptr, SIZE_MAX, true);

    const int first = std::max(i - 1, 0) / max_overlapping_commands * max_overlapping_commands;
    std::vector<bool> is_awaited(i);
    for (int earlier = i; earlier-- > first;) {
      if (!is_awaited[earlier]) {
        if (!conflict(accesses[i], accesses[earlier])) continue;
        commands[i].after.push_back(earlier);
      }
      for (const int further : commands[earlier].after) is_awaited[further] = true;
    }
  }
  return commands;
}

std::vector<DeviceStage> find_stages(const Segment& segment) {
  std::vector<DeviceStage> stages;
  const auto last = segment.steps.end();
  for (auto end = segment.steps.begin(); end != last;) {
    const auto begin = std::ranges::find(end, last, true, &PlannedStep::on_device);
    end = std::ranges::find(begin, last, false, &PlannedStep::on_device);
    if (begin != end) stages.emplace_back(segment, std::span(begin, end));
  }
  return stages;
}

void throw_variable_changed(const VariableState& variable) {
  throw Aborted("another run changed the shape of variable '{}' during this one. Run it again.", variable.name());
}

}  // namespace runnel
