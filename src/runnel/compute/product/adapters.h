#pragma once

// Steps that are made out of other steps.

#include <cstdint>
#include <initializer_list>

#include "runnel/compute/step.h"

namespace runnel {

/// A step with no output to write.
Step idle_step();

/// Runs `wide`, a step on arrays of `wide_type` with no packing, on arrays of `type` with these numbers of elements.
Step through_type(DType type, DType wide_type, Step wide, std::initializer_list<int64_t> input_sizes,
                  int64_t output_size, const StepOptions& options);

/// Given a step that needs its packing, gives one that meets `options`: unless weights are steady, it packs on each
/// run.
Step with_packing_as_needed(Step packed, const StepOptions& options);

/// Throws `Unimplemented` if there is anything in `epilogue` and `dtype` is not float32.
void check_epilogue(const Epilogue& epilogue, DType dtype);

}  // namespace runnel
