#pragma once

// Shape arithmetic for batches of sequences. Every size that a graph knows stays known.

#include <string_view>
#include <vector>

#include "runnel/functions/checks.h"
#include "runnel/functions/composing.h"
#include "runnel/variables/store.h"

namespace runnel::rnn {

/// Throws `InvalidArgument`, with `what` and its `layout`, unless the rank is known and at least `rank`.
void check_min_rank(const AnyOperand& x, int rank, std::string_view what, std::string_view layout);
/// The size of the last axis, which a weight's shape depends on. Throws `InvalidArgument` if it is unknown.
int64_t known_depth(const AnyOperand& x, std::string_view what);
/// The same for the input of `weights`, whose last size may be unknown once they exist.
int64_t depth_for(const Weights& weights, const AnyOperand& x, std::string_view what);
/// `values` as int32. Throws `InvalidArgument` unless they are integers and may have `shape`.
AnyOperand as_indices(const AnyOperand& values, const Shape& shape, std::string_view what);

/// `x` with its first `count` axes replaced by axes of these `sizes`.
AnyOperand with_leading_axes(const AnyOperand& x, int count, std::vector<AnyOperand> sizes);
/// `f` of [a, b, ...] as one batch of a * b rows.
AnyOperand map_rows(const AnyOperand& x, FunctionRef<AnyOperand(const AnyOperand&)> f);
/// `x` with its first axis moved to the place `axis`.
AnyOperand move_first_axis(const AnyOperand& x, int axis);

/// `x` where `condition` holds, which has its leading axes, and elsewhere `other`.
AnyOperand select_rows(const AnyOperand& condition, const AnyOperand& x, const AnyOperand& other);
std::vector<AnyOperand> select_rows(const AnyOperand& condition, std::vector<AnyOperand> xs,
                                    const std::vector<AnyOperand>& others);
/// The same with zeros elsewhere.
AnyOperand keep_rows(const AnyOperand& condition, const AnyOperand& x);

template <class T>
std::vector<T> joined(std::vector<T> first, const std::vector<T>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// Removes the last `count` operands and gives them.
std::vector<AnyOperand> take_last(std::vector<AnyOperand>& operands, size_t count);

}  // namespace runnel::rnn
