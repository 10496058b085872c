#pragma once

// Primitives made ready to run on the CPU: the algorithm, the tiles and the instruction set are chosen once.

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>

#include "runnel/base/thread_pool.h"
#include "runnel/compute/primitive.h"

namespace runnel {

/// Arrays are aligned to their element type only, and nothing outside them may be read.
struct StepArgs {
  std::span<const void* const> inputs;
  std::span<void* const> outputs;
  std::byte* scratch;  // `scratch_bytes` of it, on a cache line.
  ThreadPool& pool;
};

/// A form of input 1 that a step takes in its place.
struct Packing {
  /// Two packings with the same name turn the same weights into the same bytes, so they can share them.
  std::string name;
  size_t bytes = 0;
  /// `packed` starts on a cache line.
  std::function<void(const void* weights, void* packed, ThreadPool& pool)> pack;
  /// The step also takes the weights as they were, after all its other inputs.
  bool needs_original = false;
};

/// Immutable, since concurrent runs share it.
struct Step {
  std::function<void(const StepArgs&)> run;
  size_t scratch_bytes = 0;
  /// Only if the step was prepared for `steady_weights`.
  std::optional<Packing> packing;
};

struct StepOptions {
  /// The size of the pool that the step will run on.
  int threads = 1;
  /// Input 1 of a product rarely changes, so work on it alone is worth doing ahead.
  bool steady_weights = false;
};

/// Each takes any shape, empty ones too, and throws `Unimplemented` for a type that it lacks.
Step prepare(const Map& map, const StepOptions& options);
Step prepare(const Copy& copy, const StepOptions& options);
Step prepare(const ZeroPad& pad, const StepOptions& options);
Step prepare(const Concat& concat, const StepOptions& options);
Step prepare(const MatMul& product, const StepOptions& options);
Step prepare(const Conv& conv, const StepOptions& options);
Step prepare(const Pool& pool, const StepOptions& options);
Step prepare(const Softmax& softmax, const StepOptions& options);
Step prepare(const CrossEntropy& loss, const StepOptions& options);
Step prepare(const PickRows& pick, const StepOptions& options);
Step prepare(const PlaceRows& place, const StepOptions& options);
Step prepare(const RandomFill& fill, const StepOptions& options);
Step prepare_primitive(const Primitive& primitive, const StepOptions& options);

/// Takes the labels alone, and throws what the whole step would throw.
Step prepare_label_check(const CrossEntropy& loss);

/// Prepares and runs a primitive once, for a kernel that is made of several.
void run_primitive(const Primitive& primitive, std::initializer_list<const void*> inputs,
                   std::initializer_list<void*> outputs, ThreadPool& pool);

}  // namespace runnel
