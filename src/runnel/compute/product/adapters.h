#pragma once

// Steps that are made out of other steps.

#include <cstdint>
#include <initializer_list>
#include <string_view>

#include "runnel/compute/step.h"

namespace runnel {

/// A step with no output to write.
Step idle_step();

/// A step from one array to another, and the size of whichever of those is only a copy in the scratch memory.
struct Conversion {
  Step step;
  size_t copy_bytes;
};

/// The copy is of `copy_type`, which is `from` or `to`.
Conversion cast_conversion(DType from, DType to, int64_t size, DType copy_type, const StepOptions& options);

/// Runs `step` on a converted copy of one input. If the step packs that input, which it must not need again, the
/// conversion becomes part of the packing, and `name` part of its name.
Step with_converted_input(Step step, int input, Conversion conversion, std::string_view name);
Step with_converted_output(Step step, Conversion conversion);

/// Runs `wide`, a step on arrays of `wide_type`, on arrays of `type` with these numbers of elements.
Step through_type(DType type, DType wide_type, Step wide, std::initializer_list<int64_t> input_sizes,
                  int64_t output_size, const StepOptions& options);

/// Given a step that needs its packing, gives one that meets `options`: unless weights are steady, it packs on each
/// run.
Step with_packing_as_needed(Step packed, const StepOptions& options);

bool is_used(const Epilogue& epilogue);
/// Throws `Unimplemented` if there is anything in `epilogue` and `dtype` is not float32.
void check_epilogue(const Epilogue& epilogue, DType dtype);

}  // namespace runnel
