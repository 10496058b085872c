#pragma once

// Making masks, and keeping what they select.

#include "runnel/graph/gradient.h"
#include "runnel/graph/literal.h"

namespace runnel {
namespace detail {

AnyOperand sequence_mask(const AnyOperand& lengths, const Literal* max_length, DType dtype);
AnyOperand boolean_mask(const AnyOperand& x, const Literal& mask, int64_t axis);

}  // namespace detail

/// For each length, a row of `max_length` elements, of which the first `length` are true or one.
template <Element T = bool>
Operand<T> sequence_mask(const AnyOperand& lengths, const Literal& max_length) {
  return Operand<T>(detail::sequence_mask(lengths, &max_length, dtype_of<T>));
}

/// The same, with rows as long as the greatest length.
template <Element T = bool>
Operand<T> sequence_mask(const AnyOperand& lengths) {
  return Operand<T>(detail::sequence_mask(lengths, nullptr, dtype_of<T>));
}

/// NumPy's `x[mask]`. The mask has the shape of some axes of `x`, from `axis` on, and those become one.
template <class T>
Operand<T> boolean_mask(const Operand<T>& x, const Literal& mask, int64_t axis = 0) {
  return Operand<T>(detail::boolean_mask(x, mask, axis));
}

/// `slices` without the rows that the vector `rows` names.
IndexedSlices without_rows(const IndexedSlices& slices, const Literal& rows);

}  // namespace runnel
