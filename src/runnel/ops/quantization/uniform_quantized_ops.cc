// Ops on codes that stand for `(code - zero_point) * scale`, with one such pair for a tensor or for each index of an
// axis. The hybrid ones take floats, and quantize each example by its own range.

#include <algorithm>

#include "runnel/ops/array/moving.h"
#include "runnel/ops/nn/arrays.h"
#include "runnel/ops/quantization/general_convolution.h"
#include "runnel/ops/quantization/ranges.h"

namespace runnel {
namespace {

/// Where an op keeps the quantization of one tensor.
struct Role {
  const char* prefix;  // Of its attributes.
  int scales_input;    // The zero points follow.

  int64_t attr(const Attrs& attrs, const char* name) const { return attrs.get<int64_t>(std::string(prefix) + name); }
  int64_t axis(const Attrs& attrs) const { return attr(attrs, "quantization_axis"); }
  void check(const ShapeContext& c, const Shape& data) const { per_axis_shape(c, data, axis(c.attrs()), scales_input); }
};

constexpr Role only_role{"", 1};
constexpr Role clipped_role{"", 3};
constexpr Role source_role{"input_", 1};
constexpr Role target_role{"output_", 3};
constexpr Role lhs_role{"lhs_", 2};
constexpr Role rhs_role{"rhs_", 4};
constexpr Role output_role{"output_", 6};
constexpr Role hybrid_rhs_role{"rhs_", 2};

struct Quantization {
  Expr scale;
  Expr zero_point;

  Expr centered(const Expr& code) const { return as_int(code) - zero_point; }
};

/// `channels` is the shape that a vector of scales takes.
Quantization quantization_of(Formulas& f, const Role& role, const Shape& channels) {
  const int first = role.scales_input;
  f.check([role](const KernelContext& c) {
    for (const float scale : c.input(role.scales_input).values<float>()) {
      if (!(scale > 0)) throw InvalidArgument("{}scales holds {}, but each must be positive.", role.prefix, scale);
    }
  });
  const Shape shape = f.shape(first).is_scalar() ? Shape() : channels;
  return {f.reshaped(f.input(first), shape), f.reshaped(f.input(first + 1), shape)};
}

Quantization quantization_along_axis(Formulas& f, const Role& role, int rank) {
  const auto axis = static_cast<int>(role.axis(f.attrs()));
  return quantization_of(f, role, axis < 0 ? Shape() : with_size(Dims(rank, 1), axis, f.shape(role.scales_input)[0]));
}

/// Adds the zero point to whole numbers, and clamps them to what the attributes and the output's type allow.
Expr output_codes(const Formulas& f, const Role& role, const Quantization& output, const Expr& whole) {
  const Codes codes(f.output_dtype(0));
  const auto bound = [&](const char* name) {
    return std::clamp(static_cast<double>(role.attr(f.attrs(), name)), codes.lowest, codes.highest);
  };
  return clamped(whole + cast(output.zero_point, whole.dtype()), bound("quantization_min_val"),
                 bound("quantization_max_val"));
}

/// Integers times a double, with halves rounded up. The multiplier is first rounded to the 31 bits that TensorFlow's
/// fixed point keeps, by Veltkamp's splitting.
Expr rescaled(const Expr& centered, const Expr& multiplier) {
  const Expr capped = min(multiplier, 0x1p30 - 0.5);
  const Expr shifted = capped * (0x1p22 + 1);
  return floor(as_double(centered) * (shifted - (shifted - capped)) + 0.5);
}

Expr requantized(const Expr& code, const Quantization& from, const Quantization& to) {
  return rescaled(from.centered(code), as_double(from.scale) / as_double(to.scale));
}

/// Throws if two tensors that broadcast together are quantized along different axes.
void check_same_axis(const ShapeContext& c, const Role& a, const Shape& a_shape, const Role& b, const Shape& b_shape) {
  const int64_t a_axis = a.axis(c.attrs());
  const int64_t b_axis = b.axis(c.attrs());
  if (a_axis < 0 || b_axis < 0 || !a_shape.has_rank() || !b_shape.has_rank()) return;
  if (a_shape.rank() - a_axis == b_shape.rank() - b_axis) return;
  throw InvalidArgument("{}quantization_axis is {} of {} and {}quantization_axis is {} of {}, but they must match.",
                        a.prefix, a_axis, a_shape, b.prefix, b_axis, b_shape);
}

void convert_rule(ShapeContext& c) {
  only_role.check(c, c.shape(0));
  c.set_output(0, c.shape(0));
}

void quantize(Formulas& f) {
  const Quantization output = quantization_along_axis(f, only_role, f.shape(0).rank());
  const Expr whole = floor(f.input(0) * (1 / output.scale) + 0.5);
  f.set_outputs({output_codes(f, only_role, output, f.output_dtype(0) == DType::qint32 ? as_double(whole) : whole)});
}

void dequantize(Formulas& f) {
  const Quantization input = quantization_along_axis(f, only_role, f.shape(0).rank());
  f.set_outputs({as_float(input.centered(f.input(0))) * input.scale});
}

void requantize_rule(ShapeContext& c) {
  source_role.check(c, c.shape(0));
  target_role.check(c, c.shape(0));
  check_same_axis(c, source_role, c.shape(0), target_role, c.shape(0));
  c.set_output(0, c.shape(0));
}

void requantize(Formulas& f) {
  const Quantization from = quantization_along_axis(f, source_role, f.shape(0).rank());
  const Quantization to = quantization_along_axis(f, target_role, f.shape(0).rank());
  f.set_outputs({output_codes(f, target_role, to, requantized(f.input(0), from, to))});
}

void clip_rule(ShapeContext& c) {
  clipped_role.check(c, c.shape(0));
  per_axis_shape(c, c.shape(0), clipped_role.axis(c.attrs()), 1);
  c.set_output(0, c.shape(0));
}

void clip(Formulas& f) {
  const auto bound = [&](int input) {
    return as_int(f.input_along(input, clipped_role.axis(f.attrs()), f.shape(0).rank()));
  };
  f.set_outputs({min(max(as_int(f.input(0)), bound(1)), bound(2))});
}

void add_rule(ShapeContext& c) {
  const Shape sum = broadcast(c.shape(0), c.shape(1));
  lhs_role.check(c, c.shape(0));
  rhs_role.check(c, c.shape(1));
  output_role.check(c, sum);
  check_same_axis(c, lhs_role, c.shape(0), output_role, sum);
  check_same_axis(c, rhs_role, c.shape(1), output_role, sum);
  c.set_output(0, sum);
}

void add(Formulas& f) {
  const Quantization output = quantization_along_axis(f, output_role, f.output_shape(0).rank());
  const auto term = [&](int input, const Role& role) {
    return requantized(f.input(input), quantization_along_axis(f, role, f.shape(input).rank()), output);
  };
  f.set_outputs({output_codes(f, output_role, output, term(0, lhs_role) + term(1, rhs_role))});
}

bool is_hybrid(DType lhs) { return lhs == DType::float32; }

/// Only the output's features may each have a quantization of their own, which are these axes of rhs and the output.
void finish_product_rule(ShapeContext& c, int64_t rhs_axis, const Shape& output, int64_t output_axis) {
  const auto check = [&](const Role& role, const Shape& data, int64_t allowed) {
    if (const int64_t axis = role.axis(c.attrs()); axis != -1 && axis != allowed) {
      throw InvalidArgument(
          "{}quantization_axis is {}, but must be -1, or for rhs and the output their features' axis.", role.prefix,
          axis);
    }
    role.check(c, data);
  };
  c.set_output(0, output);
  if (is_hybrid(c.dtype(0))) return check(hybrid_rhs_role, c.shape(1), rhs_axis);
  check(lhs_role, c.shape(0), -1);
  check(rhs_role, c.shape(1), rhs_axis);
  check(output_role, output, output_axis);
}

/// Floats as 8-bit codes less their zero point, where each example has the range of its own values and zero.
struct DynamicCodes {
  Expr centered;
  Expr scale;
};

DynamicCodes quantize_examples(Formulas& f, int batch_axis) {
  const Codes codes(DType::qint8);
  const Expr x = f.input(0);
  const Shape examples = with_size(Dims(f.shape(0).rank(), 1), batch_axis, f.shape(0)[batch_axis]);
  const Expr low = as_double(min(f.reduced(ReduceOp::min, x, examples), 0));
  const Expr high = as_double(max(f.reduced(ReduceOp::max, x, examples), 0));
  const Expr inverse = as_float(codes.steps() / (high - low));
  const Expr is_usable = inverse <= std::numeric_limits<float>::max();
  const Expr scale = select(is_usable, as_float((high - low) / codes.steps()), 1);
  // Either end gives the zero point, up to rounding. The one with the smaller terms is the more exact.
  const Expr below = -low / as_double(scale);
  const Expr above = high / as_double(scale);
  const Expr zero = select(below - codes.lowest < above + codes.highest, codes.lowest + below, codes.highest - above);
  const Expr zero_point = as_float(round_away(codes.saturated(zero)));
  const Expr whole = floor(x * select(is_usable, inverse, 0) + 0.5);
  return {clamped(whole, codes.lowest - zero_point, codes.highest - zero_point), scale};
}

/// What the two products differ in.
struct ProductForm {
  int batch_axis;
  Shape shape;  // Of the sums: [batch, pixels, batch groups, features of a group].
  std::function<Tensor(const Centered& lhs, const Centered& rhs, ThreadPool& pool)> sums;
};

/// `lhs` is centered already. Without a role, it spans no more than 8-bit codes do.
Expr sums_of(Formulas& f, const ProductForm& form, const Expr& lhs, const Role* left, const Role& right) {
  std::vector<Expr> inputs{lhs, f.input(1), f.input(right.scales_input + 1)};
  if (left) inputs.insert(inputs.end(), {f.input(0), f.input(left->scales_input + 1)});
  return f.computed(inputs, {DType::int32, form.shape},
                    [sums = form.sums](std::span<const Tensor> x, ThreadPool& pool) {
                      const double reach = x.size() > 3 ? centered(x[3], x[4]).reach : Codes(DType::qint8).steps();
                      return sums({x[0], scalar<int32_t>(0), reach}, centered(x[1], x[2]), pool);
                    });
}

Expr hybrid_product(Formulas& f, const ProductForm& form) {
  const DynamicCodes lhs = quantize_examples(f, form.batch_axis);
  const int64_t batch = form.shape[0];
  const int64_t groups = form.shape[2];
  const Expr lhs_scales = f.applied(Copy{DType::float32, {batch, groups}, {.strides = {1, batch}}}, {&lhs.scale, 1},
                                    {DType::float32, {batch, 1, groups, 1}});
  return as_float(sums_of(f, form, lhs.centered, nullptr, hybrid_rhs_role)) * lhs_scales *
         quantization_of(f, hybrid_rhs_role, form.shape.slice(2, 4)).scale;
}

Expr quantized_product(Formulas& f, const ProductForm& form) {
  const Quantization lhs = quantization_of(f, lhs_role, {});
  const Quantization rhs = quantization_of(f, rhs_role, form.shape.slice(2, 4));
  const Quantization output = quantization_of(f, output_role, form.shape.slice(2, 4));
  const Expr sums = sums_of(f, form, lhs.centered(f.input(0)), &lhs_role, rhs_role);
  const Expr multiplier = as_double(lhs.scale) * as_double(rhs.scale) / as_double(output.scale);
  return output_codes(f, output_role, output, rescaled(sums, multiplier));
}

Expr product_of(Formulas& f, const ProductForm& form) {
  return is_hybrid(f.dtype(0)) ? hybrid_product(f, form) : quantized_product(f, form);
}

void dot_rule(ShapeContext& c) {
  const MatMul product = describe_product(c.with_rank(0, 2, "lhs"), c.with_rank(1, 2, "rhs"));
  finish_product_rule(c, 1, {product.m, product.n}, 1);
}

void dot(Formulas& f) {
  const MatMul product = describe_product(f.shape(0), f.shape(1));
  const auto sums = [product](const Centered& lhs, const Centered& rhs, ThreadPool& pool) {
    return integer_product(product, lhs, rhs, pool);
  };
  f.set_outputs({product_of(f, {0, {product.m, 1, 1, product.n}, sums})});
}

void convolution_rule(ShapeContext& c) {
  const int rank = std::max(c.shape(0).rank(), c.shape(1).rank());
  if (rank == unknown) return;
  const GeneralConvolution conv(c.attrs(), c.with_rank(0, rank, "lhs"), c.with_rank(1, rank, "rhs"));
  finish_product_rule(c, conv.rhs_layout().batch, conv.output_shape(), conv.output_layout().features);
}

void convolution(Formulas& f) {
  const GeneralConvolution conv(f.attrs(), f.shape(0), f.shape(1));
  const ProductForm form{static_cast<int>(conv.lhs_layout().batch), conv.sums_shape(),
                         std::bind_front(&GeneralConvolution::sums, conv)};
  const Expr results = cast(product_of(f, form), f.output_dtype(0));
  const auto arrange = [conv](std::span<const Tensor> x, ThreadPool& pool) { return conv.as_output(x[0], pool); };
  f.set_outputs({f.computed({&results, 1}, {results.dtype(), f.output_shape(0)}, arrange)});
}

}  // namespace

OpTable uniform_quantized_ops() {
  return {
      running_op("UniformQuantize", convert_rule, quantize),
      running_op("UniformDequantize", convert_rule, dequantize),
      running_op("UniformRequantize", requantize_rule, requantize),
      staged_op("UniformQuantizedClipByValue", clip_rule, clip),
      running_op("UniformQuantizedAdd", add_rule, add),
      running_op("UniformQuantizedDot", dot_rule, dot),
      running_op("UniformQuantizedDotHybrid", dot_rule, dot),
      running_op("UniformQuantizedConvolution", convolution_rule, convolution),
      running_op("UniformQuantizedConvolutionHybrid", convolution_rule, convolution),
  };
}

}  // namespace runnel
