// Matrix products and convolutions of codes, and what may be fused onto their sums.
//
// QuantizedMatMul, and QuantizedConv2D with an unsigned filter, find the code for zero from each range. All the others
// follow oneDNN, where code zero stands for zero and a range gives only the step.

#include "runnel/ops/array/moving.h"
#include "runnel/ops/nn/window.h"
#include "runnel/ops/quantization/integer_products.h"
#include "runnel/ops/quantization/ranges.h"

namespace runnel {
namespace {

enum class Product : uint8_t { matrix, convolution, depthwise };

/// What follows the product, as a set of bits.
enum Fused : uint8_t {
  with_bias = 1,
  with_summand = 2,
  with_relu = 4,
  with_output_range = 8,
  with_zero_codes = 16,  // Not a step: the op may find the code for zero from each range.
};

struct Form {
  std::string_view name;
  Product product;
  int fused;

  bool has(Fused step) const { return (fused & step) != 0; }

  // The inputs are the two operands, then any bias, their ranges, any range for the output, and any summand.
  static constexpr int bias_input = 2;
  int data_range_input() const { return has(with_bias) ? 3 : 2; }
  int weights_range_input() const { return data_range_input() + 2; }
  int output_range_input() const { return data_range_input() + 4; }
  int summand_input() const { return output_range_input() + (has(with_output_range) ? 2 : 0); }
};

WindowAttrs window_of(Attrs attrs) {
  if (const auto padding = attrs.get_or<std::vector<int64_t>>("padding_list", {}); !padding.empty()) {
    attrs.set("padding", "EXPLICIT");
    attrs.set("explicit_paddings", padding);
  }
  WindowAttrs window(attrs);
  window.check_steps_are_spatial(Code::invalid_argument);
  return window;
}

Conv describe_convolution(const WindowAttrs& window, Product product, const Shape& images, const Shape& filter) {
  if (!Shape{images[3]}.compatible_with({filter[2]})) {
    throw InvalidArgument("input {} has {} channels, but filter {} takes {}.", images, images[3], filter, filter[2]);
  }
  if (filter[0] == 0 || filter[1] == 0) throw InvalidArgument("filter {} needs a height and a width.", filter);
  const int64_t channels = std::max(images[3], filter[2]);
  const bool is_depthwise = product == Product::depthwise;
  return {.batch = images[0],
          .input_channels = channels,
          .output_channels = is_depthwise ? multiply_sizes(channels, filter[3]) : filter[3],
          .groups = is_depthwise ? channels : 1,
          .window = window.window(window.dims_of(images), window.window_sizes(filter))};
}

MatMul describe_matmul(const Attrs& attrs, const Shape& a, const Shape& b) {
  return describe_product(a, b, attrs.get<bool>("transpose_a"), attrs.get<bool>("transpose_b"));
}

Shape sums_shape(const ShapeContext& c, Product product) {
  if (product == Product::matrix) {
    const MatMul matmul = describe_matmul(c.attrs(), c.with_rank(0, 2, "a"), c.with_rank(1, 2, "b"));
    return {matmul.m, matmul.n};
  }
  const WindowAttrs window = window_of(c.attrs());
  const Conv conv = describe_convolution(window, product, c.with_rank(0, 4, "input"), c.with_rank(1, 4, "filter"));
  return window.result_shape(conv.batch, conv.window, conv.output_channels);
}

bool uses_zero_codes(const Form& form, DType weights) {
  return form.has(with_zero_codes) && (form.product == Product::matrix || weights != DType::qint8);
}

/// The weights have one range, or a symmetric filter one for each output channel. Gives the shape of the sums' range.
Shape check_weights_range(const ShapeContext& c, const Form& form, const Shape& sums) {
  const int first = form.weights_range_input();
  if (form.product == Product::matrix || uses_zero_codes(form, c.dtype(1))) {
    return per_axis_shape(c, sums, -1, first);
  }
  const Shape ends = merge(c.shape(first), c.shape(first + 1));
  if (ends.rank() <= 1 && ends.size() == unknown) return Shape::unknown_rank();
  return ends.rank() <= 1 && ends.size() == 1 ? Shape() : per_axis_shape(c, sums, sums.rank() - 1, first);
}

void product_rule(ShapeContext& c, const Form& form) {
  const Shape sums = sums_shape(c, form.product);
  check_scalar_ranges(c, form.data_range_input(), 2);
  const Shape ends = check_weights_range(c, form, sums);
  if (form.has(with_bias) && !c.shape(Form::bias_input).compatible_with({sums[-1]})) {
    throw InvalidArgument("bias has shape {}, but needs one number for each channel of the result {}.",
                          c.shape(Form::bias_input), sums);
  }
  if (form.has(with_output_range)) check_scalar_ranges(c, form.output_range_input(), 2);
  if (form.has(with_summand)) {
    const int summand = form.summand_input();
    check_matches_result(c.shape(summand), sums, "summand");
    check_scalar_ranges(c, summand + 1, c.input_count() - summand - 1);
  }
  set_ranged_outputs(c, sums, form.has(with_output_range) ? Shape() : ends);
}

/// The products are too short for words to pay. A float holds every integer up to 2^24.
Expr depthwise_sums(Formulas& f) {
  Conv conv = describe_convolution(window_of(f.attrs()), Product::depthwise, f.shape(0), f.shape(1));
  const auto taps = static_cast<double>(f.shape(1)[0] * f.shape(1)[1]);
  const bool floats_serve = conv.groups > 1 && Codes(f.dtype(0)).steps() * Codes(f.dtype(1)).steps() * taps <= 0x1p24;
  conv.dtype = floats_serve ? DType::float32 : DType::int32;
  return f.applied(conv, std::array{cast(f.input(0), conv.dtype), cast(f.input(1), conv.dtype)},
                   {conv.dtype, f.output_shape(0)});
}

/// Of the first two inputs, less the codes in `zeros` if those are given.
Expr sums_of(Formulas& f, Product product, std::span<const Expr> zeros = {}) {
  if (product == Product::depthwise) return depthwise_sums(f);
  std::vector<Expr> inputs{f.input(0), f.input(1)};
  inputs.insert(inputs.end(), zeros.begin(), zeros.end());
  const Shape& shape = f.output_shape(0);
  const Primitive primitive = product == Product::matrix
                                  ? Primitive(describe_matmul(f.attrs(), f.shape(0), f.shape(1)))
                                  : describe_convolution(window_of(f.attrs()), product, f.shape(0), f.shape(1));
  return f.computed(inputs, {DType::int32, shape}, [primitive, shape](std::span<const Tensor> x, ThreadPool& pool) {
    const auto side = [&](size_t i) { return x.size() > 2 ? centered(x[i], x[i + 2]) : centered(x[i]); };
    if (const auto* conv = std::get_if<Conv>(&primitive))
      return integer_convolution(*conv, side(0), side(1), shape, pool);
    return integer_product(std::get<MatMul>(primitive), side(0), side(1), pool);
  });
}

void product_about_zero_codes(Formulas& f, Product product) {
  const auto range_of = [&](int input, int min_input) {
    return product == Product::matrix ? proper_range_at(f, f.dtype(input), min_input)
                                      : range_at(f, f.dtype(input), min_input);
  };
  const CodeRange data = range_of(0, 2);
  const CodeRange weights = range_of(1, 4);
  const CodeRange result = product_range(data.step() * weights.step());
  const std::array zeros{as_int(data.zero_code()), as_int(weights.zero_code())};
  f.set_outputs({sums_of(f, product, zeros), result.min, result.max});
}

/// A product whose codes are symmetric, and the steps that follow it.
class FusedProduct {
 public:
  FusedProduct(Formulas& f, const Form& form)
      : f_(f),
        form_(form),
        data_(range_at(f, f.dtype(0), form.data_range_input())),
        weights_(range_at(f, f.dtype(1), form.weights_range_input())),
        starts_at_minimum_(f.attrs().get_or<std::string>("input_quant_mode", "SCALED") == "MIN_FIRST"),
        unit_((starts_at_minimum_ ? data_.step() : data_.symmetric_step()) * weights_.symmetric_step()) {}

  void set_outputs() {
    const bool stays_whole = !form_.has(with_bias) && !form_.has(with_output_range);
    const Expr sums = stays_whole ? rectified(as_int(sums_of(f_, form_.product))) : finished_sums();
    if (f_.output_dtype(0) == DType::float32) return f_.set_outputs({sums * unit_});
    if (!form_.has(with_output_range)) {
      const CodeRange range = product_range(reported_step(data_) * reported_step(weights_));
      return f_.set_outputs({stays_whole ? sums : range.codes.saturated(round(sums)), range.min, range.max});
    }
    const CodeRange range = range_at(f_, f_.output_dtype(0), form_.output_range_input());
    f_.set_outputs({range.codes.saturated(round(sums * (unit_ / range.symmetric_step()))), range.min, range.max});
  }

 private:
  /// The step behind the range that is reported. It leaves out the lowest signed code, which has no opposite.
  static Expr reported_step(const CodeRange& range) {
    return (range.max - range.min) / (range.codes.steps() - (range.codes.lowest < 0 ? 1 : 0));
  }

  /// In units of `unit_`. As in oneDNN they are floats once a real is added; whole numbers keep all 32 bits.
  Expr finished_sums() {
    const bool adds_reals = form_.has(with_bias) && f_.dtype(Form::bias_input) == DType::float32;
    const DType wide = form_.has(with_output_range) || adds_reals ? DType::float32 : DType::float64;
    Expr sums = cast(sums_of(f_, form_.product), wide);
    if (form_.has(with_bias)) sums = sums + cast(bias(), wide);
    if (form_.has(with_summand)) sums = sums + cast(summand(), wide);
    return rectified(sums);
  }

  Expr rectified(const Expr& sums) const { return form_.has(with_relu) ? max(sums, 0) : sums; }

  /// An integer bias is ready to add. A real one also makes up for data whose lowest code stands for its minimum.
  Expr bias() {
    Expr given = f_.input(Form::bias_input);
    if (given.dtype() == DType::qint32) return given;
    if (!starts_at_minimum_) return given / unit_;
    const int64_t columns = f_.output_shape(0)[1];
    const Shape kept = f_.attr<bool>("transpose_b") ? Shape{columns, 1} : Shape{columns};
    const Expr totals = f_.reshaped(f_.reduced(ReduceOp::sum, as_float(f_.input(1)), kept), {columns});
    return given / unit_ + totals * (data_.min / data_.step() - data_.codes.lowest);
  }

  Expr summand() const {
    const int input = form_.summand_input();
    if (f_.dtype(input) == DType::float32) return f_.input(input) / unit_;
    return as_float(f_.input(input)) * (range_at(f_, f_.dtype(input), input + 1).symmetric_step() / unit_);
  }

  Formulas& f_;
  const Form& form_;
  CodeRange data_;
  CodeRange weights_;
  bool starts_at_minimum_;
  Expr unit_;  // What a sum of 1 stands for.
};

void run_product(Formulas& f, const Form& form) {
  if (!form.has(with_output_range)) check_wide_output(f);
  if (uses_zero_codes(form, f.dtype(1))) return product_about_zero_codes(f, form.product);
  FusedProduct(f, form).set_outputs();
}

}  // namespace

OpTable quantized_product_ops() {
  using enum Product;
  constexpr int bias_and_relu = with_bias | with_relu;
  static constexpr Form forms[] = {
      {"QuantizedMatMul", matrix, with_zero_codes},
      {"QuantizedMatMulWithBias", matrix, with_bias},
      {"QuantizedMatMulWithBiasAndDequantize", matrix, with_bias | with_output_range},
      {"QuantizedMatMulWithBiasAndRelu", matrix, bias_and_relu},
      {"QuantizedMatMulWithBiasAndReluAndRequantize", matrix, bias_and_relu | with_output_range},
      {"QuantizedMatMulWithBiasAndRequantize", matrix, with_bias | with_output_range},
      {"QuantizedConv2D", convolution, with_zero_codes},
      {"QuantizedConv2DAndRelu", convolution, with_relu},
      {"QuantizedConv2DAndReluAndRequantize", convolution, with_relu | with_output_range},
      {"QuantizedConv2DAndRequantize", convolution, with_output_range},
      {"QuantizedConv2DPerChannel", convolution, 0},
      {"QuantizedConv2DWithBias", convolution, with_bias},
      {"QuantizedConv2DWithBiasAndRelu", convolution, bias_and_relu},
      {"QuantizedConv2DWithBiasAndReluAndRequantize", convolution, bias_and_relu | with_output_range},
      {"QuantizedConv2DWithBiasAndRequantize", convolution, with_bias | with_output_range},
      {"QuantizedConv2DWithBiasSignedSumAndReluAndRequantize", convolution,
       bias_and_relu | with_summand | with_output_range},
      {"QuantizedConv2DWithBiasSumAndRelu", convolution, bias_and_relu | with_summand},
      {"QuantizedConv2DWithBiasSumAndReluAndRequantize", convolution, bias_and_relu | with_summand | with_output_range},
      {"QuantizedDepthwiseConv2D", depthwise, 0},
      {"QuantizedDepthwiseConv2DWithBias", depthwise, with_bias},
      {"QuantizedDepthwiseConv2DWithBiasAndRelu", depthwise, bias_and_relu},
      {"QuantizedDepthwiseConv2DWithBiasAndReluAndRequantize", depthwise, bias_and_relu | with_output_range},
  };
  OpTable table;
  for (const Form& form : forms) {
    table.push_back((form.product == depthwise ? staged_op : running_op)(
        form.name, [&form](ShapeContext& c) { product_rule(c, form); },
        [&form](Formulas& f) { run_product(f, form); }));
  }
  return table;
}

}  // namespace runnel
