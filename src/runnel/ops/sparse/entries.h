#pragma once

// The entries of sparse tensors. Where each goes is worked out once, from the indices alone. The values then move by
// width or go through recipes, so none of this is compiled for each type.

#include <compare>
#include <cstdint>
#include <span>
#include <vector>

#include "runnel/base/thread_pool.h"
#include "runnel/compute/expr_math.h"
#include "runnel/ops/array/scatter.h"

namespace runnel {

/// The numbers of some entries, or of their rows or groups.
using Places = std::vector<int64_t>;
/// The place of an entry that is not there.
inline constexpr int64_t absent = -1;

/// A matrix with one row of int64 coordinates for each entry.
class IndexMatrix {
 public:
  /// Widens narrower integers.
  explicit IndexMatrix(const Tensor& indices);

  const Tensor& tensor() const { return tensor_; }
  int64_t count() const { return count_; }
  int64_t rank() const { return rank_; }
  std::span<const int64_t> operator[](int64_t entry) const {
    return {static_cast<const int64_t*>(tensor_.data()) + entry * rank_, static_cast<size_t>(rank_)};
  }

  /// Only the coordinates along `axes`, or along those from `first` up to but not including `last`.
  IndexMatrix along(const Dims& axes) const;
  IndexMatrix along(int64_t first, int64_t last) const;
  /// With `offsets` added to each index. It wraps on overflow.
  IndexMatrix shifted(const Dims& offsets) const;

  /// Throws `InvalidArgument` if an index lies outside these sizes.
  void check_inside(const Dims& sizes) const;
  /// Throws `InvalidArgument` unless each index comes after the one before.
  void check_rising() const;
  bool is_sorted() const;

  /// The entries in row-major order. Equal ones keep theirs.
  Places sorted_order() const;
  /// Where each index points in an array with these strides. The indices must have been checked.
  Places offsets(const Dims& strides) const;

 private:
  Tensor tensor_;
  int64_t count_;
  int64_t rank_;
};

/// Row-major order, for indices of one rank.
inline std::strong_ordering compare_indices(std::span<const int64_t> a, std::span<const int64_t> b) {
  for (size_t axis = 0; axis < a.size(); ++axis) {
    if (a[axis] != b[axis]) return a[axis] <=> b[axis];
  }
  return std::strong_ordering::equal;
}

/// Entries that share an index. The groups are numbered in row-major order.
struct Groups {
  explicit Groups(const IndexMatrix& indices);
  int64_t count() const { return std::ssize(firsts); }

  Places of_entry;
  Places firsts;  // The first entry of each group.
};

/// The union of two sorted lists of indices, with the entry of each list that it came from, or `absent`.
struct Merged {
  Merged(const IndexMatrix& a, const IndexMatrix& b);

  /// `recipe` of the two lists' values at each index, with zeros for those that are absent.
  Tensor combine(const Tensor& a, const Tensor& b, Expr (*recipe)(Expr x, Expr y), ThreadPool& pool) const;

  Tensor indices;
  Places from_a;
  Places from_b;
};

/// For each index that is `wanted`, the `stored` entry that has it, or `absent`. Repeats are paired off in order.
Places find_entries(const IndexMatrix& wanted, const IndexMatrix& stored);

/// The rows of `values` at `places`. The second gives zero for one that is `absent`, and takes only a vector.
Tensor picked(const Tensor& values, std::span<const int64_t> places, ThreadPool& pool);
Tensor picked_or_zero(const Tensor& values, std::span<const int64_t> places, ThreadPool& pool);

inline Expr sum_recipe(Expr x, Expr y) { return x + y; }

/// A recipe of two tensors, which are broadcast.
Tensor combined(const Tensor& x, const Tensor& y, Expr (*recipe)(Expr x, Expr y), ThreadPool& pool);
Tensor multiplied(const Tensor& x, const Tensor& y, ThreadPool& pool);
/// A real tensor is not copied.
Tensor conjugated(const Tensor& x, ThreadPool& pool);
/// The 16-bit floats as floats.
Tensor widened(const Tensor& x, ThreadPool& pool);

/// Combines each of `values` into the element of the vector `totals` that its id names.
void scatter_entries(Combine how, const Tensor& values, const Places& ids, Tensor& totals, ThreadPool& pool);
/// The sum or the maximum of the values with each id below `count`, and zero where there are none.
Tensor reduce_groups(Combine how, const Tensor& values, const Places& ids, int64_t count, ThreadPool& pool);
/// The softmax of the values that share an id.
Tensor softmax_in_groups(const Tensor& values, const Places& ids, int64_t count, ThreadPool& pool);

}  // namespace runnel
