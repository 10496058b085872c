#pragma once

// A trace made ready to run on the CPU: its steps prepared and its memory laid out.

#include <cstddef>
#include <vector>

#include "runnel/compiler/trace.h"
#include "runnel/compute/step.h"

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
  };

  Kind kind = Kind::none;
  size_t offset = 0;  // In the arena.
};

struct PlannedStep {
  Task task;
  /// Empty if the task runs a kernel.
  Step step;
  size_t scratch_offset = 0;
  /// Held outputs to allocate before the step, and held arrays to let go of after it.
  std::vector<ArrayId> allocates;
  std::vector<ArrayId> releases;
  bool writes_variable = false;
  /// For a step that writes variables: whether each input is read from its variable, under the same lock.
  std::vector<bool> reads_in_place;
};

struct Segment {
  /// Its tasks have moved into the steps.
  Trace trace;
  /// They run again only when a variable has changed.
  std::vector<PlannedStep> steady_steps;
  std::vector<PlannedStep> steps;
  std::vector<Place> places;
  size_t arena_bytes = 0;
};

/// Fuses the trace's tasks, and drops those that nothing needs any more.
void optimize(Trace& trace);

/// Picks each task's algorithm for a pool of `threads`, and plans the memory.
Segment prepare_segment(Trace trace, int threads);

/// Sets the places, and what each step allocates and releases.
void plan_memory(Segment& segment);

}  // namespace runnel
