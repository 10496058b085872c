#pragma once

// What the ops that move elements have in common.

#include <cstdint>
#include <span>

#include "runnel/graph/op_spec.h"

namespace runnel {

/// A shape of any rank, as one axis and the number of elements that those before and after it make.
struct AroundAxis {
  AroundAxis(const Shape& shape, int axis);

  int64_t outer = 1;
  int64_t length = 0;
  int64_t inner = 1;
};

/// `shape`, whose rank is known, with a new size for one axis, with one more axis, or with one fewer.
Shape with_size(const Shape& shape, int axis, int64_t size);
Shape with_axis(const Shape& shape, int axis, int64_t size);
Shape without_axis(const Shape& shape, int axis);

/// Arithmetic on sizes that may be `unknown`. Throws `InvalidArgument` on overflow.
int64_t add_sizes(int64_t a, int64_t b);
int64_t multiply_sizes(int64_t a, int64_t b);

/// `index` brought into the range from 0 up to `size`, which is positive, as if the axis were a ring.
inline int64_t wrap_index(int64_t index, int64_t size) {
  const int64_t rest = index % size;
  return rest < 0 ? rest + size : rest;
}

// Old graphs do not tell a scalar from a vector of one element. A few ops still take either, though only in a run.

/// Throws unless the input is a scalar, or such a vector.
void check_loose_scalar(const ShapeContext& c, int input, std::string_view what);
/// `ShapeContext::shape_value` for an input that must be a vector, or such a scalar.
Shape loose_shape_value(const ShapeContext& c, int input);

/// The shape of input 0, with its rank filled in from an input that has one entry, or row, for each of its axes.
Shape shape_with_rank_of(const ShapeContext& c, int per_axis_input, std::string_view what);

/// Gives a part of `input` as an output: a view where the part is contiguous, and otherwise a copy.
void set_output_to_part(KernelContext& c, int output, const Tensor& input, const Shape& shape, const Strided& part);

/// Sets every element of `tensor` to the only one of `value`.
void fill_with(Tensor& tensor, const Tensor& value, ThreadPool& pool);

/// Reads `from` as [outer, length, inner] and writes `to` as [outer, rows.size(), inner]. `rows` must be in range.
void gather_rows(const Tensor& from, const AroundAxis& layout, std::span<const int64_t> rows, Tensor& to,
                 ThreadPool& pool);

}  // namespace runnel
