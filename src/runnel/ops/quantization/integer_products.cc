#include "runnel/ops/quantization/integer_products.h"

#include <algorithm>
#include <cmath>

#include "runnel/base/memory.h"
#include "runnel/compute/step.h"
#include "runnel/ops/quantization/ranges.h"

namespace runnel {
namespace {

/// An operand as [outer, depth, inner], where the depth is what may be cut.
struct Side {
  const Centered& values;
  int64_t inner;

  /// `count` of the `depth` indices from `first`, as reals.
  Tensor piece(DType dtype, int64_t depth, int64_t first, int64_t count, ThreadPool& pool) const {
    const Shape shape{values.codes.size() / (depth * inner), count, inner};
    const Expr code = cast(Expr::input(0, values.codes.dtype()), dtype);
    Tensor reals(dtype, shape);
    run_primitive(Map{.shape = shape,
                      .inputs = {{values.codes.dtype(), {first * inner, {depth * inner, inner, 1}}},
                                 {DType::int32, broadcast_strides(values.zero_points.shape(), shape)}},
                      .outputs = {code - cast(Expr::input(1, DType::int32), dtype)}},
                  {values.codes.data(), values.zero_points.data()}, {reals.data()}, pool);
    return reals;
  }
};

struct Cut {
  DType dtype;
  int64_t depth;  // Of each piece.
};

/// `largest_term` bounds what one index of the depth adds to a sum.
Cut choose_cut(int64_t depth, double largest_term) {
  // Each piece costs a pass over the result, so with thinner ones a product of doubles is faster.
  constexpr double thinnest_piece = 16;
  const double most = static_cast<double>(depth);
  const bool floats_serve = 0x1p24 / largest_term >= std::min(thinnest_piece, most);
  const double room = std::clamp((floats_serve ? 0x1p24 : 0x1p53) / largest_term, 1.0, most);
  const int64_t pieces = ceil_div(depth, static_cast<int64_t>(room));
  return {floats_serve ? DType::float32 : DType::float64, ceil_div(depth, pieces)};
}

void add_to(Tensor& total, const Tensor& part, bool is_first, ThreadPool& pool) {
  const Expr real = Expr::input(0, part.dtype());
  const Expr sum = as_int(part.dtype() == DType::float64 ? cast(real, DType::int64) : real);
  const Strided dense{.strides = {1}};
  run_primitive(Map{.shape = {total.size()},
                    .inputs = {{part.dtype(), dense}, {DType::int32, dense}},
                    .outputs = {is_first ? sum : sum + Expr::input(1, DType::int32)}},
                {part.data(), total.data()}, {total.data()}, pool);
}

/// Each index of the depth brings `taps` products. `describe` gives the primitive for a type and a piece's depth.
Tensor sum_in_pieces(const Side& a, const Side& b, int64_t depth, double taps, const Shape& result,
                     FunctionRef<Primitive(DType, int64_t)> describe, ThreadPool& pool) {
  if (a.values.codes.size() == 0 || b.values.codes.size() == 0) return Tensor::zeros(DType::int32, result);
  const Cut cut = choose_cut(depth, a.values.reach * b.values.reach * taps);
  Tensor total(DType::int32, result);
  Tensor part(cut.dtype, result);
  for (int64_t first = 0; first < depth; first += cut.depth) {
    const int64_t count = std::min(cut.depth, depth - first);
    const Tensor left = a.piece(cut.dtype, depth, first, count, pool);
    const Tensor right = b.piece(cut.dtype, depth, first, count, pool);
    run_primitive(describe(cut.dtype, count), {left.data(), right.data()}, {part.data()}, pool);
    add_to(total, part, first == 0, pool);
  }
  return total;
}

/// Winograd's method is not exact, and takes only windows over height and width. Depth and width lie alike in memory.
Window without_winograd(Window window) {
  const WindowAxis& depth = window[0];
  if (depth.input == 1 && depth.output == 1 && depth.size == 1) std::swap(window[0], window[1]);
  return window;
}

}  // namespace

Centered centered(const Tensor& codes, const Tensor& zero_points) {
  const Codes limits(codes.dtype());
  double reach = 0;
  for (const int32_t zero : zero_points.values<int32_t>()) {
    reach = std::max({reach, limits.highest - zero, zero - limits.lowest});
  }
  return {codes, zero_points, reach};
}

MatMul describe_product(const Shape& a, const Shape& b, bool transpose_a, bool transpose_b) {
  const int64_t depth = a[transpose_a ? 0 : 1];
  if (!Shape{depth}.compatible_with({b[transpose_b ? 1 : 0]})) {
    throw InvalidArgument("cannot multiply {} by {}: their inner sizes differ. Check which is transposed.", a, b);
  }
  return {.m = a[transpose_a ? 1 : 0],
          .n = b[transpose_b ? 0 : 1],
          .k = depth,
          .transpose_a = transpose_a,
          .transpose_b = transpose_b};
}

Tensor integer_product(const MatMul& product, const Centered& a, const Centered& b, ThreadPool& pool) {
  const auto describe = [&](DType dtype, int64_t depth) -> Primitive {
    MatMul piece = product;
    piece.dtype = dtype;
    piece.k = depth;
    return piece;
  };
  return sum_in_pieces({a, product.transpose_a ? product.m : 1}, {b, product.transpose_b ? 1 : product.n}, product.k, 1,
                       {product.m, product.n}, describe, pool);
}

Tensor integer_convolution(const Conv& conv, const Centered& images, const Centered& filter, const Shape& result,
                           ThreadPool& pool) {
  const auto describe = [&](DType dtype, int64_t depth) -> Primitive {
    Conv piece = conv;
    piece.dtype = dtype;
    piece.input_channels = depth * conv.groups;
    if (conv.groups == 1) piece.window = without_winograd(conv.window);
    return piece;
  };
  double taps = 1;
  for (const WindowAxis& axis : conv.window) taps *= static_cast<double>(axis.size);
  const int64_t depth = conv.groups == 0 ? 0 : conv.input_channels / conv.groups;
  return sum_in_pieces({images, 1}, {filter, conv.output_channels}, depth, taps, result, describe, pool);
}

}  // namespace runnel
