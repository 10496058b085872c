// Sums, products, activations and normalizations of codes, element by element.

#include "runnel/ops/array/moving.h"
#include "runnel/ops/quantization/ranges.h"

namespace runnel {
namespace {

CodeRange wide_symmetric_range(const Expr& reach) { return {Codes(DType::qint32), -reach, reach}; }

void binary_rule(ShapeContext& c) {
  check_scalar_ranges(c, 2, 4);
  set_ranged_outputs(c, broadcast(c.shape(0), c.shape(1)));
}

/// The codes of an input under a far wider range. For many 8-bit codes, TensorFlow converts only the lowest two and
/// takes the rest to be as far apart as those.
Expr widened_codes(const Formulas& f, int input, const CodeRange& from, const CodeRange& to) {
  const auto convert = [&](const Expr& code) { return as_int(to.encode_precisely(from.decode_precisely(code))); };
  if (size_of(f.dtype(input)) > 1 || f.shape(input).size() == 1) return convert(f.input(input));
  const Expr first = convert(float_constant(from.codes.lowest));
  const Expr stride = convert(float_constant(from.codes.lowest + 1)) - first;
  return as_int(f.input(input)) * stride + (first - from.codes.lowest * stride);
}

void add(Formulas& f) {
  check_wide_output(f);
  constexpr double headroom = 0x1p14;
  const CodeRange x = proper_range_at(f, f.dtype(0), 2);
  const CodeRange y = proper_range_at(f, f.dtype(1), 4);
  const CodeRange z = wide_symmetric_range(max(x.reach(), y.reach()) * headroom);
  f.set_outputs({widened_codes(f, 0, x, z) + widened_codes(f, 1, y, z), z.min, z.max});
}

void multiply(Formulas& f) {
  check_wide_output(f);
  const CodeRange x = proper_range_at(f, f.dtype(0), 2);
  const CodeRange y = proper_range_at(f, f.dtype(1), 4);
  const CodeRange z = product_range(x.step() * y.step());
  const auto centered = [&](int input, const CodeRange& r) { return as_int(f.input(input)) - as_int(r.zero_code()); };
  f.set_outputs({centered(0, x) * centered(1, y), z.min, z.max});
}

/// The shape of input 0, whose last axis is as long as the vector in `input`.
Shape with_channels_of(const ShapeContext& c, const Shape& data, int input, std::string_view what) {
  const Shape vector = c.with_rank(input, 1, what);
  if (!vector.compatible_with({data[-1]})) {
    throw InvalidArgument("{} has shape {}, but needs one number for each channel of {}.", what, vector, data);
  }
  return data.has_rank() ? with_size(data, data.rank() - 1, std::max(data[-1], vector[0])) : data;
}

void bias_add_rule(ShapeContext& c) {
  check_scalar_ranges(c, 2, 4);
  set_ranged_outputs(c, with_channels_of(c, c.with_min_rank(0, 2, "input"), 1, "bias"));
}

void bias_add(Formulas& f) {
  check_wide_output(f);
  constexpr double headroom = 0x1p17;
  const CodeRange x = range_at(f, f.dtype(0), 2);
  const CodeRange bias = range_at(f, f.dtype(1), 4);
  const CodeRange z = wide_symmetric_range(max(x.reach(), bias.reach()) * headroom);
  const Expr offset = as_int(recoded(f.input(1), bias, z)) + as_int(z.encode_precisely(float_constant(0)));
  f.set_outputs({as_int(recoded(f.input(0), x, z)) + offset, z.min, z.max});
}

void rectify(Formulas& f, int min_input, const std::optional<Expr>& ceiling) {
  const CodeRange range = range_at(f, f.dtype(0), min_input);
  const DType plain = unquantized(f.dtype(0));
  const auto code_of = [&](const Expr& real) { return cast(range.encode_precisely(real), plain); };
  Expr code = max(cast(f.input(0), plain), code_of(float_constant(0)));
  if (ceiling) code = min(code, code_of(*ceiling));
  if (f.output_dtype(0) != f.dtype(0)) code = recoded(code, range, range_at(f, f.output_dtype(0), min_input));
  f.set_outputs({code, range.min, range.max});
}

/// The inputs of the batch norm, each of which is followed by its range.
enum BatchNormInput : uint8_t {
  images_input = 0,
  mean_input = 3,
  variance_input = 6,
  beta_input = 9,
  gamma_input = 12
};

void batch_norm_rule(ShapeContext& c) {
  Shape images = c.with_rank(images_input, 4, "t");
  check_scalar_ranges(c, images_input + 1, 2);
  for (const auto& [input, name] :
       {std::pair{mean_input, "m"}, {variance_input, "v"}, {beta_input, "beta"}, {gamma_input, "gamma"}}) {
    images = with_channels_of(c, images, input, name);
    check_scalar_ranges(c, input + 1, 2);
  }
  set_ranged_outputs(c, images);
}

/// In TensorFlow's fixed point, whose products wrap once a value times its scale passes 512.
void batch_norm(Formulas& f) {
  check_wide_output(f);
  const CodeRange z = wide_symmetric_range(float_constant(0x1p20));
  const auto real = [&](int input) { return range_at(f, f.dtype(input), input + 1).decode_precisely(f.input(input)); };
  const auto code = [&](const Expr& x) { return as_int(z.encode_precisely(x)); };
  Expr scale = rsqrt(real(variance_input) + f.attr<float>("variance_epsilon"));
  if (f.attr<bool>("scale_after_normalization")) scale = scale * real(gamma_input);
  const Expr offset = real(beta_input) - real(mean_input) * scale;
  const Expr scaled = as_double(code(real(images_input)) * code(scale)) / z.encode_precisely(float_constant(1));
  f.set_outputs({as_int(scaled) + code(offset), z.min, z.max});
}

void instance_norm_rule(ShapeContext& c) {
  check_scalar_ranges(c, 1, 2);
  set_ranged_outputs(c, c.with_rank(0, 4, "x"));
}

CodeRange normalized_range(Formulas& f, const Expr& y) {
  const Codes codes(f.dtype(0));
  if (!f.attr<bool>("output_range_given")) {
    return {codes, f.reduced(ReduceOp::min, y, {}), f.reduced(ReduceOp::max, y, {})};
  }
  const float low = f.attr<float>("given_y_min");
  const float high = f.attr<float>("given_y_max");
  if (low < high) return {codes, float_constant(low), float_constant(high)};
  throw InvalidArgument("given_y_min is {}, but must be below given_y_max, which is {}.", low, high);
}

void instance_norm(Formulas& f) {
  const Shape instances{f.shape(0)[0], 1, 1, f.shape(0)[3]};
  const Expr code = as_float(f.input(0));
  const Expr deviation = (code - f.reduced(ReduceOp::mean, code, instances)) * proper_range_at(f, f.dtype(0), 1).step();
  const Expr variance = f.reduced(ReduceOp::mean, square(deviation), instances);
  const Expr y = deviation * rsqrt(variance + f.attr<float>("variance_epsilon"));
  CodeRange range = normalized_range(f, y);
  const float least_width = f.attr<float>("min_separation");
  range.max = select(range.max - range.min < least_width, range.min + least_width, range.max);
  f.set_outputs({range.encode(y), range.min, range.max});
}

}  // namespace

OpTable quantized_math_ops() {
  return {
      running_op("QuantizedAdd", binary_rule, add),
      running_op("QuantizedMul", binary_rule, multiply),
      staged_op("QuantizedBiasAdd", bias_add_rule, bias_add),
      staged_op("QuantizedRelu", unary_ranged_rule, [](Formulas& f) { rectify(f, 1, std::nullopt); }),
      staged_op("QuantizedRelu6", unary_ranged_rule, [](Formulas& f) { rectify(f, 1, float_constant(6)); }),
      staged_op("QuantizedReluX", unary_ranged_rule, [](Formulas& f) { rectify(f, 2, f.input(1)); }),
      staged_op("QuantizedBatchNormWithGlobalNormalization", batch_norm_rule, batch_norm),
      running_op("QuantizedInstanceNorm", instance_norm_rule, instance_norm),
  };
}

}  // namespace runnel
