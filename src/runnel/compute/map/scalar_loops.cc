#include <cstring>
#include <span>

#include "runnel/compute/map/loops.h"
#include "runnel/compute/map/scalar_math.h"
#include "runnel/tensor/dispatch.h"

namespace runnel::map {
namespace {

using Bools = Types<bool>;
using WideFloats = Types<float, double>;
using Ordered = Join<WideFloats, Integers>;
using Arithmetic = Join<Ordered, Complexes>;

/// How far an argument moves from one element to the next.
int64_t step_of(unsigned uniform, int argument) { return (uniform >> argument & 1) != 0 ? 0 : 1; }

template <ScalarOp Op, class T>
void unary_loop(void* out, const void* a, const void*, const void*, int64_t count, unsigned) {
  auto* results = static_cast<decltype(evaluate<Op>(T()))*>(out);
  for (int64_t i = 0; i < count; ++i) results[i] = evaluate<Op>(static_cast<const T*>(a)[i]);
}

template <ScalarOp Op, class T>
void binary_loop(void* out, const void* a, const void* b, const void*, int64_t count, unsigned uniform) {
  auto* results = static_cast<decltype(evaluate<Op>(T(), T()))*>(out);
  const int64_t a_step = step_of(uniform, 0);
  const int64_t b_step = step_of(uniform, 1);
  for (int64_t i = 0; i < count; ++i) {
    results[i] = evaluate<Op>(static_cast<const T*>(a)[i * a_step], static_cast<const T*>(b)[i * b_step]);
  }
}

/// Chains do all but single elements.
void multiply_add_loop(void* out, const void* a, const void* b, const void* c, int64_t count, unsigned uniform) {
  for (int64_t i = 0; i < count; ++i) {
    const auto at = [&](const void* x, int argument) {
      return static_cast<const float*>(x)[i * step_of(uniform, argument)];
    };
    static_cast<float*>(out)[i] = std::fma(at(a, 0), at(b, 1), at(c, 2));
  }
}

template <ScalarOp Op, class T>
void fold_each_row(void* totals, const void* matrix, int64_t rows, int64_t columns) {
  const T* next = static_cast<const T*>(matrix);
  for (T& total : std::span(static_cast<T*>(totals), rows)) {
    T row = *next++;
    for (int64_t i = 1; i < columns; ++i) row = evaluate<Op>(row, *next++);
    total = evaluate<Op>(total, row);
  }
}

template <ScalarOp Op, class T>
void fold_each_column(void* totals, const void* matrix, int64_t rows, int64_t columns) {
  const T* next = static_cast<const T*>(matrix);
  for (int64_t row = 0; row < rows; ++row) {
    for (T& total : std::span(static_cast<T*>(totals), columns)) total = evaluate<Op>(total, *next++);
  }
}

template <size_t Width>
const void* element_at(const void* array, int64_t index) {
  return static_cast<const std::byte*>(array) + index * Width;
}

template <size_t Width>
void copy_loop(void* out, const void* a, const void*, const void*, int64_t count, unsigned uniform) {
  if (uniform == 0) {
    std::memmove(out, a, count * Width);
    return;
  }
  for (int64_t i = 0; i < count; ++i) std::memmove(static_cast<std::byte*>(out) + i * Width, a, Width);
}

template <size_t Width>
void select_loop(void* out, const void* a, const void* b, const void* c, int64_t count, unsigned uniform) {
  for (int64_t i = 0; i < count; ++i) {
    const bool condition = static_cast<const bool*>(a)[i * step_of(uniform, 0)];
    const void* if_true = element_at<Width>(b, i * step_of(uniform, 1));
    const void* if_false = element_at<Width>(c, i * step_of(uniform, 2));
    std::memmove(static_cast<std::byte*>(out) + i * Width, condition ? if_true : if_false, Width);
  }
}

template <ScalarOp Op, class... T>
Loop unary(DType dtype, Types<T...>) {
  Loop found = nullptr;
  ((found = dtype == dtype_of<T> ? unary_loop<Op, T> : found), ...);
  return found;
}

template <ScalarOp Op, class... T>
Loop binary(DType dtype, Types<T...>) {
  Loop found = nullptr;
  ((found = dtype == dtype_of<T> ? binary_loop<Op, T> : found), ...);
  return found;
}

template <ScalarOp Op, class... T>
Folds folds(DType dtype, Types<T...>) {
  Folds found;
  ((found = dtype == dtype_of<T> ? Folds{fold_each_row<Op, T>, fold_each_column<Op, T>} : found), ...);
  return found;
}

}  // namespace

// Whatever every instruction set has a faster loop for is left out.
Loop scalar_loop(ScalarOp op, DType dtype) {
  using enum ScalarOp;
  // clang-format off
  switch (op) {
    case add: return binary<add>(dtype, Complexes());
    case sub: return binary<sub>(dtype, Complexes());
    case mul: return binary<mul>(dtype, Complexes());
    case div: return binary<div>(dtype, Complexes());
    case floor_mod: return binary<floor_mod>(dtype, WideFloats());
    case pow: return binary<pow>(dtype, Arithmetic());
    case neg: return unary<neg>(dtype, Complexes());
    case abs: return unary<abs>(dtype, Complexes());
    case conj: return unary<conj>(dtype, Complexes());
    case sqrt: return unary<sqrt>(dtype, Complexes());
    case exp: return unary<exp>(dtype, Complexes());
    case log: return unary<log>(dtype, Complexes());
    case sin: return unary<sin>(dtype, Complexes());
    case cos: return unary<cos>(dtype, Complexes());
    case tan: return unary<tan>(dtype, Complexes());
    case asin: return unary<asin>(dtype, Complexes());
    case acos: return unary<acos>(dtype, Complexes());
    case atan: return unary<atan>(dtype, Complexes());
    case lgamma_unless_positive: return binary<lgamma_unless_positive>(dtype, Types<double>());
    case select: return dtype == DType::complex128 ? select_loop<16> : nullptr;
    case multiply_add: return dtype == DType::float32 ? multiply_add_loop : nullptr;
    case next_after: return binary<next_after>(dtype, WideFloats());
    case real_part: return unary<real_part>(dtype, Complexes());
    case imaginary_part: return unary<imaginary_part>(dtype, Complexes());
    case make_complex: return binary<make_complex>(dtype, WideFloats());
    default: return nullptr;
  }
  // clang-format on
}

Folds scalar_folds(ScalarOp op, DType dtype) {
  using enum ScalarOp;
  // clang-format off
  switch (op) {
    case add: return folds<add>(dtype, Join<Integers, Complexes>());
    case mul: return folds<mul>(dtype, Arithmetic());
    case max: return folds<max>(dtype, Integers());
    case min: return folds<min>(dtype, Integers());
    case logical_and: return folds<logical_and>(dtype, Bools());
    case logical_or: return folds<logical_or>(dtype, Bools());
    default: return {};
  }
  // clang-format on
}

Loop scalar_copy(size_t width) {
  return dispatch_width(width, []<size_t Width>() -> Loop { return copy_loop<Width>; });
}

}  // namespace runnel::map
