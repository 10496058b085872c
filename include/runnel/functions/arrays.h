#pragma once

// Making, joining and cutting arrays, with fewer arguments than the ops take.

#include <array>
#include <initializer_list>
#include <span>
#include <vector>

#include "runnel/graph/call.h"

namespace runnel {
namespace detail {

AnyOperand stack(const Literal& values, int64_t axis);
std::vector<AnyOperand> unstack(const AnyOperand& x, int64_t axis);
std::vector<AnyOperand> split_evenly(const AnyOperand& x, int64_t count, int64_t axis);
std::vector<AnyOperand> split_by_sizes(const AnyOperand& x, const Literal& sizes, int64_t axis);
AnyOperand reverse_axes(const AnyOperand& x);
AnyOperand matrix_transpose(const AnyOperand& x);
AnyOperand one_hot(const AnyOperand& indices, const Literal& depth, DType dtype, int64_t axis);

}  // namespace detail

/// Zeros, or false, or empty strings. The shape is a `Shape`, a list or a vector operand.
AnyOperand zeros(Scope scope, const Literal& shape, DType dtype);
template <Element T = float>
Operand<T> zeros(Scope scope, const Literal& shape) {
  return Operand<T>(zeros(scope, shape, dtype_of<T>));
}

/// Ones, or true.
AnyOperand ones(Scope scope, const Literal& shape, DType dtype);
template <Element T = float>
Operand<T> ones(Scope scope, const Literal& shape) {
  return Operand<T>(ones(scope, shape, dtype_of<T>));
}

/// Lays operands of one shape side by side along a new axis.
template <class T>
Operand<T> stack(const std::vector<Operand<T>>& values, int64_t axis = 0) {
  return Operand<T>(detail::stack(values, axis));
}
template <class T>
Operand<T> stack(std::initializer_list<Operand<T>> values, int64_t axis = 0) {
  return stack(std::vector(values), axis);
}

/// The slices of `x` along an axis, whose size must be known.
template <class T>
std::vector<Operand<T>> unstack(const Operand<T>& x, int64_t axis = 0) {
  return detail::typed_list<T>(detail::unstack(x, axis));
}

/// `count` pieces of one size.
template <class T>
std::vector<Operand<T>> split_evenly(const Operand<T>& x, int64_t count, int64_t axis) {
  return detail::typed_list<T>(detail::split_evenly(x, count, axis));
}

/// The same for a structured binding: `auto [query, key, value] = split_evenly<3>(x, -1)`.
template <size_t Count, class T>
std::array<Operand<T>, Count> split_evenly(const Operand<T>& x, int64_t axis) {
  const std::vector<AnyOperand> pieces = detail::split_evenly(x, Count, axis);
  std::array<Operand<T>, Count> result;
  for (size_t i = 0; i < Count; ++i) result[i] = Operand<T>(pieces[i]);
  return result;
}

/// Pieces of these sizes, of which one may be -1 for the rest. How many there are must be known.
template <class T>
std::vector<Operand<T>> split_by_sizes(const Operand<T>& x, const Literal& sizes, int64_t axis) {
  return detail::typed_list<T>(detail::split_by_sizes(x, sizes, axis));
}

/// `x` with its axes in reverse order.
template <class T>
Operand<T> transpose(const Operand<T>& x) {
  return Operand<T>(detail::reverse_axes(x));
}

/// `x` with its last two axes swapped.
template <class T>
Operand<T> matrix_transpose(const Operand<T>& x) {
  return Operand<T>(detail::matrix_transpose(x));
}

/// For each index, `depth` zeros with a one at that index, along a new `axis`. An index out of range gives only zeros.
template <Element T = float>
Operand<T> one_hot(const AnyOperand& indices, const Literal& depth, int64_t axis = -1) {
  return Operand<T>(detail::one_hot(indices, depth, dtype_of<T>, axis));
}

/// The order of a grid's first two axes, as in NumPy.
enum class GridIndexing : uint8_t {
  /// The first vector runs along the columns, and the second along the rows.
  xy,
  /// Vector `i` runs along axis `i`.
  ij,
};

/// For each vector, an array with an axis for every vector, which holds that one's coordinate at each point.
std::vector<AnyOperand> mesh_grid(std::span<const AnyOperand> vectors, GridIndexing indexing = GridIndexing::xy);
template <class T>
std::vector<Operand<T>> mesh_grid(std::initializer_list<Operand<T>> vectors, GridIndexing indexing = GridIndexing::xy) {
  return detail::typed_list<T>(mesh_grid(std::vector<AnyOperand>(vectors.begin(), vectors.end()), indexing));
}

/// The arguments of `space_to_batch_nd` and of the `batch_to_space_nd` that undoes it, each [axes, 2].
struct BlockPadding {
  Operand<int32_t> paddings;
  Operand<int32_t> crops;
};

/// Pads the end of each spatial axis, beyond `base_paddings` if those are given, until its block divides its size.
BlockPadding space_to_batch_padding(const AnyOperand& sizes, const Literal& block_shape,
                                    const Literal& base_paddings = AnyOperand());

}  // namespace runnel
