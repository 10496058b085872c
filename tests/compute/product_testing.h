#pragma once

// Runs products, convolutions and pooling in every way that they can be prepared.

#include <cstdint>
#include <vector>

#include "runnel/compute/step.h"

namespace runnel {

/// The values of an array of any real type. A complex array has two for each element.
using Values = std::vector<double>;

/// Multiples of 1/8 in [-1, 1], whose products and short sums are exact in float. For integer types, 0 to 5.
Values coarse_values(int64_t count, unsigned seed, DType dtype = DType::float32);

/// Floats spread evenly over [-1, 1].
Values fine_values(int64_t count, unsigned seed);

/// Adds the arrays that `epilogue` reads to `inputs`, and applies it to `sums`, whose rows have `columns`.
void apply_epilogue(const Epilogue& epilogue, int64_t columns, std::vector<Values>& inputs, Values& sums);

/// Prepares and runs `primitive` once, packing input 1 if the step asks for that.
Values run_step(const Primitive& primitive, DType dtype, const std::vector<Values>& inputs, size_t output_count,
                const StepOptions& options);

/// Checks `primitive` on each instruction set, once on one thread and once on three with steady weights.
/// `expected` is rounded to `dtype` first, and NaN matches NaN.
void expect_step(const Primitive& primitive, DType dtype, const std::vector<Values>& inputs, const Values& expected,
                 double tolerance = 0);

/// An axis with as many outputs as fit.
WindowAxis sliding(int64_t input, int64_t size, int64_t stride = 1, int64_t before = 0, int64_t after = 0,
                   int64_t dilation = 1);

struct Meeting {
  int64_t input;
  int64_t output;
  int64_t tap;
};

/// Each place where a tap meets a pixel of the input, by flat indices. Those of one output are in order of tap.
std::vector<Meeting> meetings(int64_t batch, const Window& window);

}  // namespace runnel
