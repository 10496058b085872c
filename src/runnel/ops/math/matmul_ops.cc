// Products of matrices, and of stacks of them.

#include <array>

#include "runnel/compute/expr_math.h"
#include "runnel/compute/step.h"
#include "runnel/graph/call.h"
#include "runnel/graph/gradient_context.h"
#include "runnel/graph/op_spec.h"
#include "runnel/graph/reductions.h"
#include "runnel/ops/math/matrix_batch.h"

namespace runnel {
namespace {

enum class Batch : uint8_t { none, equal, broadcast };

/// How the versions of the op differ. Those with a batch also conjugate a side that they transpose.
struct Version {
  std::string_view name;
  Batch batch;

  std::string_view flag(int side) const {
    if (batch == Batch::none) return side == 0 ? "transpose_a" : "transpose_b";
    return side == 0 ? "adj_x" : "adj_y";
  }
  std::array<bool, 2> transposed(const Attrs& attrs) const {
    return {attrs.get<bool>(flag(0)), attrs.get<bool>(flag(1))};
  }
  bool conjugates(DType dtype, bool transposed) const {
    return batch != Batch::none && transposed && complexes.contains(dtype);
  }
};

constexpr Version single{"MatMul", Batch::none};
constexpr Version broadcasting{"BatchMatMulV2", Batch::broadcast};

int64_t rows_of(const Shape& stack, bool transposed) { return stack[transposed ? -1 : -2]; }
int64_t columns_of(const Shape& stack, bool transposed) { return rows_of(stack, !transposed); }

Shape result_batch(const Version& version, const Shape& a, const Shape& b) {
  if (version.batch == Batch::broadcast) return broadcast(batch_of(a), batch_of(b));
  if (!batch_of(a).compatible_with(batch_of(b))) {
    throw InvalidArgument("stacks {} and {} have different batch axes. BatchMatMulV2 broadcasts them.", a, b);
  }
  return merge(batch_of(a), batch_of(b));
}

void product_shape(const Version& version, ShapeContext& c) {
  const auto side = [&](int input, std::string_view what) {
    return version.batch == Batch::none ? c.with_rank(input, 2, what) : c.with_min_rank(input, 2, what);
  };
  const Shape a = side(0, "the left side");
  const Shape b = side(1, "the right side");
  const auto [transpose_a, transpose_b] = version.transposed(c.attrs());
  const int64_t columns = columns_of(a, transpose_a);
  const int64_t rows = rows_of(b, transpose_b);
  if (columns != unknown && rows != unknown && columns != rows) {
    throw InvalidArgument("cannot multiply {} by {}: the left has {} columns and the right {} rows. Check {} and {}.",
                          a, b, columns, rows, version.flag(0), version.flag(1));
  }
  c.set_output(0, concatenate(result_batch(version, a, b), {rows_of(a, transpose_a), columns_of(b, transpose_b)}));
}

Dims batch_strides(const Shape& stack, const Shape& batch) {
  Dims strides = broadcast_strides(batch_of(stack), batch).strides;
  for (int64_t& stride : strides) stride = stack.size() == 0 ? 0 : stride * stack[-2] * stack[-1];
  return strides;
}

MatMul describe(DType dtype, const Shape& a, const Shape& b, std::array<bool, 2> transposed, const Shape& result) {
  const Shape batch = batch_of(result);
  return {.dtype = dtype,
          .m = result[-2],
          .n = result[-1],
          .k = columns_of(a, transposed[0]),
          .transpose_a = transposed[0],
          .transpose_b = transposed[1],
          .batch = batch,
          .a_batch_strides = batch_strides(a, batch),
          .b_batch_strides = batch_strides(b, batch)};
}

std::optional<Work> product_work(const Version& version, const ShapeContext& c) {
  const DType dtype = c.output_dtype(0);
  const std::array<bool, 2> transposed = version.transposed(c.attrs());
  for (const int side : {0, 1}) {
    if (c.dtype(side) != dtype || version.conjugates(dtype, transposed[side])) return std::nullopt;
  }
  return Work{.primitive = describe(dtype, c.shape(0), c.shape(1), transposed, c.output(0)), .inputs = {0, 1}};
}

Tensor converted(const Tensor& x, DType dtype, bool conjugate, ThreadPool& pool) {
  if (x.dtype() == dtype && !conjugate) return x;
  const Expr element = cast(Expr::input(0, x.dtype()), dtype);
  Tensor result(dtype, x.shape());
  run_primitive(Map{.shape = {x.size()},
                    .inputs = {{x.dtype(), {.strides = {1}}}},
                    .outputs = {conjugate ? conj(element) : element}},
                {x.data()}, {result.data()}, pool);
  return result;
}

/// For a side that has to be cast or conjugated first.
Kernel product_kernel(const Version& version, const Attrs& attrs) {
  return [version, transposed = version.transposed(attrs)](KernelContext& c) {
    Tensor& result = c.output(0);
    const DType dtype = result.dtype();
    const Tensor a = converted(c.input(0), dtype, version.conjugates(dtype, transposed[0]), c.pool());
    const Tensor b = converted(c.input(1), dtype, version.conjugates(dtype, transposed[1]), c.pool());
    run_primitive(describe(dtype, a.shape(), b.shape(), transposed, result.shape()), {a.data(), b.data()},
                  {result.data()}, c.pool());
  };
}

AnyOperand cast_to(const AnyOperand& x, DType dtype) {
  return x.dtype() == dtype ? x : apply_op("Cast", {x}, {{"DstT", dtype}}).outputs[0];
}

void product_gradient(const Version& version, GradientContext& g) {
  const AnyOperand& dy = g.upstream();
  const Version& relative = version.batch == Batch::none ? single : broadcasting;
  const auto multiply = [&](const AnyOperand& a, bool transpose_a, const AnyOperand& b, bool transpose_b) {
    Attrs attrs;
    attrs.set(relative.flag(0), transpose_a);
    attrs.set(relative.flag(1), transpose_b);
    return apply_op(relative.name, {a, b}, std::move(attrs)).outputs[0];
  };
  const auto factor = [&](int side) -> AnyOperand {
    const AnyOperand x = cast_to(g.input(side), dy.dtype());
    return version.batch == Batch::none && complexes.contains(x.dtype()) ? apply_op("Conj", {x}).outputs[0] : x;
  };
  const auto set = [&](int side, AnyOperand gradient) {
    if (version.batch == Batch::broadcast) gradient = sum_to_shape_of(gradient, g.input(side));
    g.set(side, cast_to(gradient, g.input(side).dtype()));
  };
  const auto [ta, tb] = version.transposed(g.attrs());
  if (g.needs(0)) set(0, ta ? multiply(factor(1), tb, dy, true) : multiply(dy, false, factor(1), !tb));
  if (g.needs(1)) set(1, tb ? multiply(dy, true, factor(0), ta) : multiply(factor(0), !ta, dy, false));
}

OpSpec product_op(const Version& version) {
  return {.name = version.name,
          .shape = [version](ShapeContext& c) { product_shape(version, c); },
          .work = [version](const ShapeContext& c) { return product_work(version, c); },
          .kernel = [version](const Attrs& attrs) { return product_kernel(version, attrs); },
          .gradient = [version](GradientContext& g) { product_gradient(version, g); }};
}

}  // namespace

OpTable matmul_ops() {
  return {product_op(single), product_op({"BatchMatMul", Batch::equal}), product_op(broadcasting),
          product_op({"BatchMatMulV3", Batch::broadcast}),
          // Its hints that a side is mostly zeros are ignored.
          product_op({"SparseMatMul", Batch::none})};
}

}  // namespace runnel
