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
  /// For the few steps of an eager op, which are not worth recording. It waits only for results that go to the host.
  void start(std::span<void* const> addresses, std::byte* arena);

 private:
  struct Recording {
    /// Of the arena, the variables and the arrays outside.
    std::vector<void*> addresses;
    std::function<void()> replay;
  };

  void run_locked(std::byte* arena, bool waits, FunctionRef<void()> queue);
  void* address_of(ArrayId array, std::span<void* const> addresses) const;
  void queue_step(const PlannedStep& planned, std::span<void* const> addresses) const;
  void queue_or_replay(std::span<void* const> addresses);
  void run_timed(std::span<void* const> addresses, Profiler& profiler) const;
  std::vector<Device::Command> ordered_commands(std::span<void* const> addresses) const;

  const Segment& segment_;
  std::span<const PlannedStep> steps_;
  /// The variables that it uses, their numbers in the trace, and those that it writes.
  std::vector<VariableState*> variables_;
  std::vector<int> variable_numbers_;
  std::vector<VariableState*> written_;
  /// The arrays outside the device's arena and its variables.
  std::vector<ArrayId> outside_;
  bool downloads_ = false;

  // Where things were in the latest run.
  std::byte* arena_ = nullptr;
  std::vector<void*> variable_addresses_;  // By number in the trace.
  std::vector<void*> all_addresses_;
  std::vector<Recording> recordings_;  // Most recently used first.
};

/// The stages of a segment, in order.
std::vector<DeviceStage> find_stages(const Segment& segment);

[[noreturn]] void throw_variable_changed(const VariableState& variable);

}  // namespace runnel
