#pragma once

#include <functional>
#include <span>
#include <vector>

#include "runnel/compiler/segment.h"

namespace runnel {

class Profiler;

/// Consecutive steps of a segment that run on its device. They are one atomic change to the variables that live there.
/// The second run at the same addresses records them, and later ones replay that. One thread at a time may use it.
class DeviceStage {
 public:
  DeviceStage(const Segment& segment, std::span<const PlannedStep> steps);

  std::span<const PlannedStep> steps() const { return steps_; }

  /// `addresses`, by array, has those of the steady arrays and of the host arena. It returns when the device is done.
  /// With a profiler, it waits for each step before it queues the next.
  void run(std::span<void* const> addresses, std::byte* arena, Profiler* profiler);

 private:
  void* address_of(ArrayId array, std::span<void* const> addresses) const;
  void queue(std::span<void* const> addresses, bool has_moved);
  void run_timed(std::span<void* const> addresses, Profiler& profiler) const;
  std::vector<Device::Command> commands(std::span<void* const> addresses) const;
  void order(std::span<Device::Command> commands, std::span<void* const> addresses) const;

  const Segment& segment_;
  std::span<const PlannedStep> steps_;
  /// The variables that it uses, their numbers in the trace, and those that it writes.
  std::vector<VariableState*> variables_;
  std::vector<int> variable_numbers_;
  std::vector<VariableState*> written_;
  /// The arrays outside the device's arena and its variables.
  std::vector<ArrayId> outside_;

  // Where things were in the latest run.
  std::byte* arena_ = nullptr;
  std::vector<void*> variable_addresses_;  // By number in the trace.
  std::vector<void*> outside_addresses_;
  bool has_run_ = false;
  std::function<void()> replay_;
};

/// The stages of a segment, in order.
std::vector<DeviceStage> find_stages(const Segment& segment);

[[noreturn]] void throw_variable_changed(const VariableState& variable);

}  // namespace runnel
