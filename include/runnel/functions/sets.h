#pragma once

// Sets and sequences along the last axis. A side is an operand or a `SparseOperand` whose entries are in row-major
// order, and the two sides agree on the other axes. Each set of a result is sorted.

#include "runnel/functions/sparse_operand.h"

namespace runnel {
namespace detail {

/// A dense side has no indices.
template <class T>
SparseOperand<> set_side(const Operand<T>& dense) {
  return {.values = dense};
}
template <class T>
SparseOperand<> set_side(const SparseOperand<T>& sparse) {
  return sparse.template as<Any>();
}

enum class SetOperation : uint8_t { intersection, set_union, difference };

SparseOperand<> set_operation(const SparseOperand<>& a, const SparseOperand<>& b, SetOperation operation);
Operand<int32_t> set_size(const SparseOperand<>& sets);
Operand<float> edit_distance(const SparseOperand<>& hypothesis, const SparseOperand<>& truth, bool normalize);

}  // namespace detail

namespace sparse {

/// The values that are in both `a` and `b`.
template <template <class> class A, template <class> class B, class T>
SparseOperand<T> set_intersection(const A<T>& a, const B<T>& b) {
  using detail::set_side;
  return detail::set_operation(set_side(a), set_side(b), detail::SetOperation::intersection).template as<T>();
}

/// The values that are in `a` or `b`.
template <template <class> class A, template <class> class B, class T>
SparseOperand<T> set_union(const A<T>& a, const B<T>& b) {
  using detail::set_side;
  return detail::set_operation(set_side(a), set_side(b), detail::SetOperation::set_union).template as<T>();
}

/// The values of `a` that are not in `b`.
template <template <class> class A, template <class> class B, class T>
SparseOperand<T> set_difference(const A<T>& a, const B<T>& b) {
  using detail::set_side;
  return detail::set_operation(set_side(a), set_side(b), detail::SetOperation::difference).template as<T>();
}

/// How many distinct values each set has.
template <template <class> class A, class T>
Operand<int32_t> set_size(const A<T>& sets) {
  return detail::set_size(detail::set_side(sets));
}

/// Options of `edit_distance`.
struct EditDistanceOptions {
  /// Divides each distance by the length of the truth.
  bool normalize = true;
};

/// The fewest insertions, deletions and substitutions that turn each sequence of `hypothesis` into that of `truth`.
template <class T>
Operand<float> edit_distance(const SparseOperand<T>& hypothesis, const SparseOperand<T>& truth,
                             EditDistanceOptions options = {}) {
  return detail::edit_distance(hypothesis.template as<Any>(), truth.template as<Any>(), options.normalize);
}

}  // namespace sparse
}  // namespace runnel
