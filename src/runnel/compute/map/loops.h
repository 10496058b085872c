#pragma once

// The inner loops of a `Map`. Each does one operation on dense arrays, which need no alignment beyond their elements'.

#include <cstdint>

#include "runnel/compute/scalar_op.h"
#include "runnel/tensor/dtype.h"

namespace runnel::map {

/// Gives `count` elements of `out` from up to three arguments. If bit `i` of `uniform` is set, argument `i` is one
/// element that stands for all. `out` may be the same memory as an argument of the same width.
using Loop = void (*)(void* out, const void* a, const void* b, const void* c, int64_t count, unsigned uniform);

/// Combines a dense matrix into `totals`, which holds something already.
using Fold = void (*)(void* totals, const void* matrix, int64_t rows, int64_t columns);
struct Folds {
  Fold each_row = nullptr;
  Fold each_column = nullptr;
};

/// One step of a machine that has one accumulator, which it keeps in vector registers.
struct Link {
  /// `mul_add` is a `mul` that also does the `add` after it. `fused_mul_add` rounds the two only once.
  // clang-format off
  enum class Op : uint8_t {
    load, add, sub, sub_from, mul, mul_add, fused_mul_add, div, div_into, max, min, take_sign, give_sign,
    sqrt, neg, abs, floor, round, store, stop
  };
  // clang-format on

  /// One number, so that decoding is one jump. A `uniform` operand is one element.
  static constexpr int code_of(Op op, bool uniform = false) { return 2 * static_cast<int>(op) + (uniform ? 1 : 0); }

  int code;
  int slot;  // Which array the operand is.
};
/// Runs the links up to a `stop` on a few vectors before it moves on, so that loads and slow operations overlap with
/// the rest.
using Chain = void (*)(const Link* links, void* const* slots, int64_t count);

/// These give the fastest loop for the instruction set in force, and throw `Unimplemented` if there is none.
/// `dtype` is that of the last argument. A type that is only for storage, such as float16, has no arithmetic, and
/// casts only to and from its `computed_type`.
Loop find_loop(ScalarOp op, DType dtype);
Loop find_cast(DType from, DType to);
Folds find_folds(ScalarOp op, DType dtype);
Loop find_copy(size_t width);

/// The plain loops behind those, compiled once. They give null where there is none.
Loop scalar_loop(ScalarOp op, DType dtype);
Loop scalar_cast(DType from, DType to);
Folds scalar_folds(ScalarOp op, DType dtype);
Loop scalar_copy(size_t width);
/// Keeps a float32, float64 or complex type, but clears the low bits that `to` has no room for.
Loop truncation(DType from, DType to);

/// SIMD loops for the instruction set in force, or null: for integers, comparisons and casts; for complex numbers; and
/// for the series behind special functions.
Loop run_loop(ScalarOp op, DType dtype);
Loop run_cast(DType from, DType to);
Loop complex_loop(ScalarOp op, DType dtype);
Loop series_loop(ScalarOp op, DType dtype);

/// The other SIMD loops of one instruction set. Each finder gives null where there is none.
struct VectorLoops {
  Loop (*loop)(ScalarOp op, DType dtype);
  Loop (*cast)(DType from, DType to);
  Loop (*copy)(size_t width);
};
const VectorLoops& vector_loops();
/// Null unless `dtype` is float32 or float64.
Chain find_chain(DType dtype);

/// Calls `body.operator()<Width>()` for an element width of 1, 2, 4, 8 or 16 bytes.
template <class Body>
auto dispatch_width(size_t width, const Body& body) {
  if (width == 1) return body.template operator()<1>();
  if (width == 2) return body.template operator()<2>();
  if (width == 4) return body.template operator()<4>();
  if (width == 8) return body.template operator()<8>();
  return body.template operator()<16>();
}

}  // namespace runnel::map
