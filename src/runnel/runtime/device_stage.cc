#include "runnel/runtime/device_stage.h"

#include <algorithm>

#include "runnel/graph/variable_state.h"
#include "runnel/runtime/profiler.h"

namespace runnel {
namespace {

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

template <class T>
bool update(T& known, T now) {
  return std::exchange(known, now) != now;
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
    }
  }
  keep_distinct(variable_numbers_);
  keep_distinct(written_);
  keep_distinct(outside_);
  for (const int number : variable_numbers_) variables_.push_back(trace.variables[number].state);
  outside_addresses_.resize(outside_.size());
}

void DeviceStage::run(std::span<void* const> addresses, std::byte* arena, Profiler* profiler) {
  VariableLock lock(variables_);
  const bool had_run = std::exchange(has_run_, false);
  bool has_moved = update(arena_, arena) || !had_run;
  for (size_t i = 0; i < outside_.size(); ++i) has_moved |= update(outside_addresses_[i], addresses[outside_[i]]);
  for (const int number : variable_numbers_) {
    const Trace::Variable& variable = segment_.trace.variables[number];
    const Array& array = segment_.trace.arrays[variable.initial];
    void* address = lock.on_device(*variable.state, segment_.device, array.dtype, array.shape);
    if (!address) throw_variable_changed(*variable.state);
    has_moved |= update(variable_addresses_[number], address);
  }
  for (VariableState* variable : written_) lock.note_device_write(*variable);
  try {
    if (has_moved) replay_ = nullptr;
    if (profiler) {
      run_timed(addresses, *profiler);
    } else {
      queue(addresses, has_moved);
    }
  } catch (...) {
    segment_.device->synchronize();  // What was queued must end before the variables are let go.
    throw;
  }
  segment_.device->synchronize();
  has_run_ = true;
}

void DeviceStage::queue(std::span<void* const> addresses, bool has_moved) {
  if (has_moved) {
    for (const Device::Command& command : commands(addresses)) command.queue();
    return;
  }
  if (!replay_) {
    std::vector<Device::Command> all = commands(addresses);
    order(all, addresses);
    replay_ = segment_.device->record(all);
  }
  replay_();
}

void DeviceStage::run_timed(std::span<void* const> addresses, Profiler& profiler) const {
  const std::vector<Device::Command> all = commands(addresses);
  for (size_t i = 0; i < all.size(); ++i) {
    const Profiler::Clock::time_point start = Profiler::Clock::now();
    all[i].queue();
    segment_.device->synchronize();
    profiler.record(segment_, steps_[i], start, 1, [&](ArrayId array) { return address_of(array, addresses); });
  }
}

void* DeviceStage::address_of(ArrayId array, std::span<void* const> addresses) const {
  const Place& place = segment_.places[array];
  if (place.kind == Place::Kind::device_arena) return arena_ + place.offset;
  if (place.kind == Place::Kind::device_variable) return variable_addresses_[segment_.trace.arrays[array].variable];
  return addresses[array];
}

std::vector<Device::Command> DeviceStage::commands(std::span<void* const> addresses) const {
  std::vector<Device::Command> commands;
  commands.reserve(steps_.size());
  for (const PlannedStep& planned : steps_) {
    commands.push_back({.queue = [this, &planned, addresses] {
      SmallVector<const void*, 8> from;
      SmallVector<void*, 4> to;
      for (const ArrayId input : planned.task.inputs) from.push_back(address_of(input, addresses));
      for (const ArrayId output : planned.task.outputs) to.push_back(address_of(output, addresses));
      try {
        planned.step.run({from, to, arena_ + planned.scratch_offset, ThreadPool::serial()});
      } catch (...) {
        rethrow_with_context(planned.task.origin->describe());
      }
    }});
  }
  return commands;
}

/// A command waits for those that write what it touches or read what it writes, unless it already does through another.
void DeviceStage::order(std::span<Device::Command> commands, std::span<void* const> addresses) const {
  std::vector<Accesses> accesses(steps_.size());
  for (size_t i = 0; i < steps_.size(); ++i) {
    const auto note = [&](const void* start, size_t bytes, bool writes) {
      const auto begin = reinterpret_cast<uintptr_t>(start);
      if (bytes > 0) accesses[i].push_back({begin, begin + bytes, writes});
    };
    const std::vector<Array>& arrays = segment_.trace.arrays;
    for (const ArrayId id : steps_[i].task.inputs) note(address_of(id, addresses), arrays[id].bytes(), false);
    for (const ArrayId id : steps_[i].task.outputs) note(address_of(id, addresses), arrays[id].bytes(), true);
    note(arena_ + steps_[i].scratch_offset, steps_[i].step.scratch_bytes, true);
  }
  for (int i = 0; i < std::ssize(commands); ++i) {
    std::vector<bool> is_awaited(i);
    for (int earlier = i; earlier-- > 0;) {
      if (!is_awaited[earlier]) {
        if (!conflict(accesses[i], accesses[earlier])) continue;
        commands[i].after.push_back(earlier);
      }
      for (const int further : commands[earlier].after) is_awaited[further] = true;
    }
  }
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
