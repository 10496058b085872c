// Comparisons, boolean algebra, and choosing by a condition.

#include "runnel/graph/operators.h"
#include "runnel/ops/math/elementwise.h"

namespace runnel {
namespace {

enum class Broadcasts { yes, no, perhaps };

Broadcasts whether_broadcasts(const Shape& a, const Shape& b) {
  if (!a.has_rank() || !b.has_rank()) return Broadcasts::perhaps;
  Broadcasts answer = Broadcasts::yes;
  for (int axis = -std::min(a.rank(), b.rank()); axis < 0; ++axis) {
    if (a[axis] == 1 || b[axis] == 1) continue;
    if (a[axis] == unknown || b[axis] == unknown) {
      answer = Broadcasts::perhaps;
    } else if (a[axis] != b[axis]) {
      return Broadcasts::no;
    }
  }
  return answer;
}

void equality_shape(ShapeContext& c) {
  const bool strict = c.attr<bool>("incompatible_shape_error");
  const Broadcasts broadcasts = strict ? Broadcasts::yes : whether_broadcasts(c.shape(0), c.shape(1));
  if (broadcasts == Broadcasts::yes) return broadcast_shape_of_inputs(c);
  c.set_output(0, broadcasts == Broadcasts::no ? Shape() : Shape::unknown_rank());
}

/// Tensors whose shapes do not broadcast may be called unequal, with one scalar, instead of being an error.
template <bool IfEqual>
OpSpec equality_op(std::string_view name) {
  OpSpec op = binary_op(name, [](Expr x, Expr y) { return IfEqual ? x == y : x != y; });
  op.shape = equality_shape;
  op.work = [compare = op.work](const ShapeContext& c) -> std::optional<Work> {
    if (whether_broadcasts(c.shape(0), c.shape(1)) == Broadcasts::yes) return compare(c);
    return std::nullopt;
  };
  op.kernel = plain_kernel([](KernelContext& c) {
    if (whether_broadcasts(c.input(0).shape(), c.input(1).shape()) == Broadcasts::no) {
      c.output(0).values<bool>()[0] = !IfEqual;
      return;
    }
    combine_strings<bool>(c, [](const std::string& x, const std::string& y) { return (x == y) == IfEqual; });
  });
  return op;
}

/// The shape that makes the condition broadcast to `result`. Select, unlike SelectV2, lines a vector up with the rows.
template <bool ByRows>
Shape condition_shape(const Shape& condition, const Shape& result) {
  if (!ByRows || condition.rank() != 1) return condition;
  Dims dims(result.rank(), 1);
  dims[0] = condition[0];
  return dims;
}

void select_v1_shape(ShapeContext& c) {
  const Shape& condition = c.shape(0);
  if (!c.shape(1).compatible_with(c.shape(2))) {
    throw InvalidArgument("the branches have shapes {} and {}. Use SelectV2 to broadcast them.", c.shape(1),
                          c.shape(2));
  }
  const Shape branches = merge(c.shape(1), c.shape(2));
  Shape required = condition.rank() > 1 ? condition : Shape::unknown_rank();
  if (condition.rank() == 1 && branches.has_rank()) {
    required = concatenate(condition, Shape::of_rank(std::max(branches.rank() - 1, 0)));
  }
  if (!required.compatible_with(branches)) {
    throw InvalidArgument(
        "condition {} must be a scalar, have one element for each row, or have the branches' shape {}", condition,
        branches);
  }
  c.set_output(0, merge(required, branches));
}

template <bool ByRows>
std::optional<Work> select_work(const ShapeContext& c) {
  const DType dtype = c.dtype(1);
  if (!is_plain(dtype)) return std::nullopt;
  const Shape& shape = c.output(0);
  Map map{.shape = shape,
          .inputs = {{DType::boolean, broadcast_strides(condition_shape<ByRows>(c.shape(0), shape), shape)},
                     {dtype, broadcast_strides(c.shape(1), shape)},
                     {dtype, broadcast_strides(c.shape(2), shape)}},
          .outputs = {select(Expr::input(0, DType::boolean), Expr::input(1, dtype), Expr::input(2, dtype))}};
  return Work{.primitive = std::move(map), .inputs = {0, 1, 2}};
}

/// For elements that own memory.
template <bool ByRows>
void select_kernel(KernelContext& c) {
  Tensor& result = c.output(0);
  const Shape& shape = result.shape();
  const std::array<BroadcastIndex, 3> index{BroadcastIndex(condition_shape<ByRows>(c.input(0).shape(), shape), shape),
                                            BroadcastIndex(c.input(1).shape(), shape),
                                            BroadcastIndex(c.input(2).shape(), shape)};
  const auto condition = c.input(0).values<bool>();
  const size_t width = size_of(result.dtype());
  for (int64_t i = 0; i < result.size(); ++i) {
    const int branch = condition[index[0](i)] ? 1 : 2;
    copy_elements(result.dtype(), &c.input(branch).bytes()[index[branch](i) * width], &result.bytes()[i * width], 1);
  }
}

void select_v1_gradient(GradientContext& g) {
  const AnyOperand zeros = zeros_like(g.upstream());
  if (g.needs(1)) g.set(1, math::select_v1(g.input(0), g.upstream(), zeros));
  if (g.needs(2)) g.set(2, math::select_v1(g.input(0), zeros, g.upstream()));
}

void select_v2_gradient(GradientContext& g) {
  if (g.needs(1)) g.set(1, sum_to_shape_of(math::select(g.input(0), g.upstream(), 0), g.input(1)));
  if (g.needs(2)) g.set(2, sum_to_shape_of(math::select(g.input(0), 0, g.upstream()), g.input(2)));
}

}  // namespace

OpTable logic_ops() {
  return {
      equality_op<true>("Equal"),
      equality_op<false>("NotEqual"),
      binary_op("Less", [](auto x, auto y) { return x < y; }),
      binary_op("LessEqual", [](auto x, auto y) { return x <= y; }),
      binary_op("Greater", [](auto x, auto y) { return x > y; }),
      binary_op("GreaterEqual", [](auto x, auto y) { return x >= y; }),
      binary_op("LogicalAnd", [](auto x, auto y) { return x && y; }),
      binary_op("LogicalOr", [](auto x, auto y) { return x || y; }),
      unary_op("LogicalNot", [](auto x) { return !x; }),
      {.name = "Select",
       .shape = select_v1_shape,
       .work = select_work<true>,
       .kernel = plain_kernel(select_kernel<true>),
       .gradient = select_v1_gradient},
      {.name = "SelectV2",
       .shape = broadcast_shape_of_inputs,
       .work = select_work<false>,
       .kernel = plain_kernel(select_kernel<false>),
       .gradient = select_v2_gradient},
  };
}

}  // namespace runnel
