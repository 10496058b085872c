#pragma once

// A trace made ready to run: its steps prepared and its memory laid out.

#include <cstddef>
#include <vector>

#include "runnel/compiler/trace.h"
#include "runnel/compute/device.h"
#include "runnel/compute/fetch_queue.h"

namespace runnel {

/// Where an array's elements are during a run.
struct Place {
  enum class Kind : uint8_t {
    none,      // Nothing reads it, or it is only ever touched inside its variable.
    constant,  // In the trace.
    input,     // In the run's slot.
    steady,    // With the segment's weights.
    arena,
    held,  // In a tensor of its own, since it escapes, owns memory or is a variable's snapshot.
    part,  // Inside its root.
    device_arena,
    device_variable,  // In its variable's copy on the device.
  };

  Kind kind = Kind::none;
  size_t offset = 0;        // In its arena, or its root.
  ArrayId root = no_array;  // The outermost array that it is a part of, or else itself.
};

struct PlannedStep {
  Task task;
  /// Empty if the task runs a kernel.
  Step step;
  size_t scratch_offset = 0;
  /// Held outputs to allocate before the step, and held arrays to let go of after it.
  std::vector<ArrayId> allocates;
  std::vector<ArrayId> releases;
  /// For the first step of a fork, the number of steps in each lane. It allocates for them all, and the last releases.
  std::vector<int> lane_sizes;
  /// For a product on one thread: parts of the arena to fetch meanwhile, for the steps after it.
  std::vector<Extent> fetches;
  bool writes_variable = false;
  /// For a step that writes variables: whether each input is read from its variable, under the same lock.
  std::vector<bool> reads_in_place;
  bool on_device = false;
  /// It only moves an array to where another step can reach it.
  bool is_transfer = false;
};

struct Segment {
  /// Its tasks have moved into the steps.
  Trace trace;
  /// They run again only when a variable has changed.
  std::vector<PlannedStep> steady_steps;
  std::vector<PlannedStep> steps;
  std::vector<Place> places;
  /// For each root, the arrays inside it.
  std::vector<std::vector<ArrayId>> parts;
  size_t arena_bytes = 0;
  /// Null if every step runs on the host.
  std::shared_ptr<Device> device;
  size_t device_arena_bytes = 0;
};

/// Fuses the trace's tasks for a CPU with this many threads, and drops those that nothing needs any more.
void optimize_for_cpu(Trace& trace, int threads);

/// As much of that as suits a device. Float32 products are then done in `precision`.
void optimize_for_device(Trace& trace, DType precision);

/// Picks each task's algorithm, and plans the memory. Given a device, it gives that all the tasks that it can run.
Segment prepare_segment(Trace trace, ThreadPool& pool, const std::shared_ptr<Device>& device);

/// Sets the places, and what each step allocates and releases.
void plan_memory(Segment& segment);

/// Sets what each step fetches, once the memory has been planned.
void plan_fetches(Segment& segment, int threads);

}  // namespace runnel
