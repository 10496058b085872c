#pragma once

// Sparse tensors as operands, in the coordinate form that the ops of namespace `sparse` take.

#include <cstdint>
#include <string_view>
#include <tuple>

#include "runnel/graph/literal.h"

namespace runnel {

/// A tensor of shape `dense_shape` that holds `values[i]` at the coordinates `indices[i]`, and nothing elsewhere.
/// Most ops want the entries in row-major order.
template <class T = Any>
struct SparseOperand {
  Operand<int64_t> indices;      // [entries, rank]
  Operand<T> values;             // [entries]
  Operand<int64_t> dense_shape;  // [rank]

  Scope scope() const { return values.scope(); }
  DType dtype() const { return values.dtype(); }
  /// With these it can pass through branches and loops: see nested.h.
  auto members() const { return std::tie(indices, values, dense_shape); }

  /// The same operand with another static type. Throws `InvalidArgument` unless the elements are `U`s.
  template <class U>
  SparseOperand<U> as() const {
    return {indices, Operand<U>(AnyOperand(values)), dense_shape};
  }
};

/// Three placeholders that each run must feed: "name/indices", "name/values" and "name/dense_shape".
SparseOperand<> sparse_placeholder(Scope scope, std::string_view name, DType dtype, int rank = unknown);
template <Element T>
SparseOperand<T> sparse_placeholder(Scope scope, std::string_view name, int rank = unknown) {
  return sparse_placeholder(scope, name, dtype_of<T>, rank).template as<T>();
}

namespace detail {

AnyOperand to_dense(const SparseOperand<>& x, const Literal* absent);
SparseOperand<> to_sparse(const AnyOperand& x);

}  // namespace detail

/// The whole tensor, with zeros or empty strings where `x` has no entry. The entries may be in any order.
template <class T>
Operand<T> to_dense(const SparseOperand<T>& x) {
  return Operand<T>(detail::to_dense(x.template as<Any>(), nullptr));
}

/// The whole tensor, with the scalar `absent` where `x` has no entry.
template <class T>
Operand<T> to_dense(const SparseOperand<T>& x, const Literal& absent) {
  return Operand<T>(detail::to_dense(x.template as<Any>(), &absent));
}

/// The elements of `x` that are not zero, false or the empty string.
template <class T>
SparseOperand<T> to_sparse(const Operand<T>& x) {
  return detail::to_sparse(x).template as<T>();
}

}  // namespace runnel
