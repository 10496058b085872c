// Pooling, resizing, joining and reshaping codes.

#include <cmath>

#include "runnel/ops/array/moving.h"
#include "runnel/ops/array/picking.h"
#include "runnel/ops/image/resampling.h"
#include "runnel/ops/nn/window.h"
#include "runnel/ops/quantization/ranges.h"

namespace runnel {
namespace {

Pool describe_pool(const Attrs& attrs, const Shape& images) {
  const WindowAttrs window(attrs);
  const ImageDims sizes = window.list(attrs, "ksize");
  window.check_steps_are_spatial(Code::unimplemented);
  if (sizes[batch_axis] != 1 || sizes[channel_axis] != 1) {
    throw Unimplemented("ksize is {}, but must be 1 for the batch and the channels.", window.shape_of(sizes));
  }
  return {.batch = images[0], .channels = images[3], .window = window.window(window.dims_of(images), sizes)};
}

void pool_rule(ShapeContext& c) {
  check_scalar_ranges(c, 1, 2);
  const Pool pool = describe_pool(c.attrs(), c.with_rank(0, 4, "input"));
  set_ranged_outputs(c, WindowAttrs(c.attrs()).result_shape(pool.batch, pool.window, pool.channels));
}

/// Averages the codes as floats, or as doubles where a float could not tell two sums apart.
void pool_codes(Formulas& f, Pool::Pass pass) {
  constexpr double largest_safe_sum = 0x1p20;
  Pool pool = describe_pool(f.attrs(), f.shape(0));
  double count = 1;
  for (const WindowAxis& axis : pool.window) count *= static_cast<double>(std::min(axis.size, axis.input));
  pool.pass = pass;
  if (pass == Pool::Pass::max) {
    pool.dtype = f.dtype(0);
    return f.set_outputs(
        {f.applied(pool, std::array{f.input(0)}, {pool.dtype, f.output_shape(0)}), f.input(1), f.input(2)});
  }
  pool.dtype = Codes(f.dtype(0)).steps() * count <= largest_safe_sum ? DType::float32 : DType::float64;
  const Expr pooled = f.applied(pool, std::array{cast(f.input(0), pool.dtype)}, {pool.dtype, f.output_shape(0)});
  f.set_outputs({round(pooled), f.input(1), f.input(2)});
}

/// Some of an op's inputs, as those of ConcatV2.
class PlainConcat {
 public:
  PlainConcat(const ShapeContext& c, int first_value, int axis_input)
      : count_(static_cast<int>(c.attr<int64_t>("N"))), output_{.dtype = c.output_dtype(0)} {
    for (int i = first_value; i < first_value + count_; ++i) inputs_.push_back({c.dtype(i), false, c.shape(i)});
    const Tensor* axis = c.value(axis_input);
    inputs_.push_back({c.dtype(axis_input), false, c.with_rank(axis_input, 0, "the axis"), axis ? *axis : Tensor()});
    std::vector<const ValueInfo*> pointers;
    for (const ValueInfo& input : inputs_) pointers.push_back(&input);
    ShapeContext plain(c.attrs(), pointers, std::span(&output_, 1), c.running());
    const OpSpec& spec = op_named("ConcatV2").spec;
    spec.shape(plain);
    if (c.running() && output_.shape.is_known()) work_ = spec.work(plain);
  }

  int count() const { return count_; }
  const Shape& shape() const { return output_.shape; }
  const Primitive& primitive() const { return work_.value().primitive; }

 private:
  int count_;
  std::vector<ValueInfo> inputs_;
  ValueInfo output_;
  std::optional<Work> work_;
};

/// The least range that holds zero and all of `parts`. For signed codes it is symmetric.
CodeRange covering_range(const std::vector<CodeRange>& parts) {
  CodeRange all = parts[0];
  all.min = min(all.min, 0);
  for (const CodeRange& part : parts) all = {all.codes, min(all.min, part.min), max(all.max, part.max)};
  return all.codes.lowest < 0 ? CodeRange{all.codes, -all.reach(), all.reach()} : all;
}

void concatenate_codes(Formulas& f, int first_value, const PlainConcat& plain) {
  const DType dtype = f.output_dtype(0);
  const int count = plain.count();
  std::vector<CodeRange> ranges;
  for (int i = count + 1; i <= 2 * count; ++i) ranges.push_back({Codes(dtype), f.input(i), f.input(i + count)});
  CodeRange all = covering_range(ranges);
  all = {all.codes, f.reshaped(all.min, {}), f.reshaped(all.max, {})};  // Computed once, for all the parts.
  std::vector<Expr> parts;
  for (int i = 0; i < count; ++i) {
    const Expr code = as_int(f.input(first_value + i));
    const Expr keeps_range = ranges[i].min == all.min && ranges[i].max == all.max;
    parts.push_back(cast(select(keeps_range, code, as_int(recoded(code, ranges[i], all))), dtype));
  }
  f.set_outputs({f.applied(plain.primitive(), parts, {dtype, plain.shape()}), all.min, all.max});
}

/// The axis comes before the values if `first_value` is 1, and otherwise after them.
OpSpec concat_op(std::string_view name, int first_value) {
  const auto plain = [first_value](const ShapeContext& c) {
    return PlainConcat(c, first_value, first_value == 1 ? 0 : static_cast<int>(c.attr<int64_t>("N")));
  };
  const auto rule = [plain](ShapeContext& c) {
    const PlainConcat concat = plain(c);
    check_scalar_ranges(c, concat.count() + 1, 2 * concat.count());
    set_ranged_outputs(c, concat.shape());
  };
  return staged_op(name, rule, [=](Formulas& f) { concatenate_codes(f, first_value, plain(f.shape_context())); });
}

/// The rule of an op on plain numbers that has the same first two inputs.
ShapeRule with_range_passed_on(void (*plain_rule)(ShapeContext&)) {
  return [plain_rule](ShapeContext& c) {
    check_scalar_ranges(c, 2, 2);
    plain_rule(c);
    set_ranged_outputs(c, c.output(0));
  };
}

/// What lies on either side of each new pixel along one axis, and how far it is from the first to the second.
struct Neighbours {
  Expr before;
  Expr after;
  Expr fraction;
};

Neighbours neighbours_along(Formulas& f, const Expr& images, const Shape& shape, int axis) {
  const PixelAlignment alignment(f.attrs());
  const int64_t from = shape[axis];
  const int64_t to = f.output_shape(0)[axis];
  Tensor fractions(DType::float32, with_size({1, 1, 1, 1}, axis, to));
  std::vector<int64_t> before(to);
  std::vector<int64_t> after(to);
  for (int64_t i = 0; i < to; ++i) {
    const float position = alignment.position(i, from, to);
    before[i] = std::clamp<int64_t>(std::llround(std::floor(position)), 0, from - 1);
    after[i] = std::clamp<int64_t>(std::llround(std::ceil(position)), 0, from - 1);
    fractions.values<float>()[i] = position - std::floor(position);
  }
  const auto pixels = [&](std::vector<int64_t> indices) {
    return f.computed({&images, 1}, {images.dtype(), with_size(shape, axis, to)},
                      [axis, indices = std::move(indices)](std::span<const Tensor> x, ThreadPool& pool) {
                        return gathered(x[0], axis, indices, pool);
                      });
  };
  return {pixels(std::move(before)), pixels(std::move(after)), f.constant(fractions)};
}

/// Codes are mixed in TensorFlow's fixed point, whose weights have 7 bits for quint8 and 30 for qint32.
void resize(Formulas& f) {
  const DType dtype = f.dtype(0);
  if (f.output_shape(0).size() == 0) return f.set_outputs({float_constant(0), f.input(2), f.input(3)});
  const bool is_real = dtype == DType::float32;
  const DType wide = dtype == DType::qint32 ? DType::float64 : DType::float32;
  const double one = is_real ? 1 : dtype == DType::qint32 ? 0x1p30 : 0x1p7;
  const auto whole = [&](const Expr& x) { return is_real ? x : round_towards_zero(x); };
  const auto weight = [&](const Neighbours& pixels) { return whole(cast(pixels.fraction, wide) * one); };
  const Neighbours columns = neighbours_along(f, f.input(0), f.shape(0), 2);
  const Expr left = cast(columns.before, wide);
  const Expr mixed = left * one + (cast(columns.after, wide) - left) * weight(columns);
  const Neighbours rows = neighbours_along(f, mixed, with_size(f.shape(0), 2, f.output_shape(0)[2]), 1);
  const Expr result = rows.before + whole((rows.after - rows.before) * (1 / one)) * weight(rows);
  f.set_outputs({is_real ? result : result * (1 / one) + 0.5, f.input(2), f.input(3)});
}

void reshape_kernel(KernelContext& c) {
  c.set_output(0, c.input(0).reshaped(c.output_shape(0)));
  c.set_output(1, c.input(2));
  c.set_output(2, c.input(3));
}

}  // namespace

OpTable quantized_layout_ops() {
  return {
      staged_op("QuantizedMaxPool", pool_rule, [](Formulas& f) { pool_codes(f, Pool::Pass::max); }),
      staged_op("QuantizedAvgPool", pool_rule, [](Formulas& f) { pool_codes(f, Pool::Pass::average); }),
      concat_op("QuantizedConcat", 1),
      concat_op("QuantizedConcatV2", 0),
      running_op("QuantizedResizeBilinear", with_range_passed_on(resize_rule), resize),
      {.name = "QuantizedReshape",
       .shape = with_range_passed_on([](ShapeContext& c) { op_named("Reshape").spec.shape(c); }),
       .kernel = plain_kernel(reshape_kernel)},
  };
}

}  // namespace runnel
