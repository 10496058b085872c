#include <algorithm>
#include <cmath>

#include "codes.h"
#include "runnel/graph/registry.h"

namespace runnel {
namespace {

using Ints = std::vector<int64_t>;
using enum DType;

Tensor random_codes(DType dtype, const Shape& shape, uint64_t seed, double low, double high) {
  return random_tensor(unquantized(dtype), shape, seed, low, high).reinterpreted(dtype, shape);
}

double element(const Tensor& array, int64_t index) {
  if (array.dtype() == quint8) return array.values<uint8_t>()[index];
  if (array.dtype() == qint8) return array.values<int8_t>()[index];
  if (array.dtype() == qint32) return array.values<int32_t>()[index];
  return array.values<float>()[index];
}

/// `values` rounded and clamped to a type.
Tensor stored(const std::vector<double>& values, DType dtype, const Shape& shape) {
  Tensor result(dtype, shape);
  for (size_t i = 0; i < values.size(); ++i) {
    const double whole = std::nearbyint(values[i]);
    if (dtype == quint8) result.values<uint8_t>()[i] = static_cast<uint8_t>(std::clamp(whole, 0.0, 255.0));
    if (dtype == qint8) result.values<int8_t>()[i] = static_cast<int8_t>(std::clamp(whole, -128.0, 127.0));
    if (dtype == qint32) result.values<int32_t>()[i] = static_cast<int32_t>(whole);
    if (dtype == float32) result.values<float>()[i] = static_cast<float>(values[i]);
  }
  return result;
}

/// Over one image, with no padding. A matrix product is the case of a 1 by 1 filter.
std::vector<double> plain_sums(const Tensor& image, const Tensor& filter, bool is_depthwise) {
  const Shape& in = image.shape();
  const Shape& taps = filter.shape();
  const int64_t width = in[2] - taps[1] + 1;
  const int64_t outputs = is_depthwise ? taps[2] * taps[3] : taps[3];
  std::vector<double> sums((in[1] - taps[0] + 1) * width * outputs);
  for (int64_t pixel = 0; pixel < std::ssize(sums) / outputs; ++pixel) {
    for (int64_t weight = 0; weight < filter.size(); ++weight) {
      const int64_t tap = weight / (taps[2] * taps[3]);
      const int64_t source = (pixel / width + tap / taps[1]) * in[2] + pixel % width + tap % taps[1];
      sums[pixel * outputs + weight % outputs] +=
          element(image, source * in[3] + weight / taps[3] % in[3]) * element(filter, weight);
    }
  }
  return sums;
}

/// Builds the inputs and the result of a fused product from the words in its name. Every step is a power of two, so
/// that the result is exact.
class FusedCase {
 public:
  explicit FusedCase(const std::string& name) : call_{name} {
    add_operands();
    if (has("Bias")) add_term(random_integers({channels}, 3), 1);
    const Tensor reach = is_matrix() ? reals(127) : reals({127, 254, 127, 254});
    add({reals(0), reals(255), is_matrix() ? reals(-127) : reals({-127, -254, -127, -254}), reach});
    const DType dtype = has("Dequantize") ? float32 : !has("Requantize") ? qint32 : has("Relu") ? quint8 : qint8;
    if (dtype != qint32) add({reals(0), reals(narrow_step * (dtype == quint8 ? 255 : 127))});
    if (has("Sum")) add_summand();
    for (size_t i = 0; i < reals_.size(); ++i) {
      if (has("Relu")) reals_[i] = std::max(reals_[i], 0.0);
      reals_[i] /= dtype == qint32 ? weight_step(i) : dtype == float32 ? 1 : narrow_step;
    }
    call_.attrs.set(is_matrix() ? "Toutput" : "out_type", dtype);
    expected_ = stored(reals_, dtype, shape_);
  }

  void check() const { call_.gives({expected_}); }

 private:
  static constexpr int64_t channels = 4;
  static constexpr double narrow_step = 8;

  bool has(const char* word) const { return call_.name.find(word) != std::string::npos; }
  bool is_matrix() const { return has("MatMul"); }
  double weight_step(size_t index) const { return is_matrix() || index % 2 == 0 ? 1 : 2; }
  void add(const Tensors& inputs) { call_.inputs.insert(call_.inputs.end(), inputs.begin(), inputs.end()); }

  static Tensor random_integers(const Shape& shape, uint64_t seed) {
    return stored(as_doubles(random_tensor<double>(shape, seed, -300, 300)), qint32, shape);
  }

  void add_operands() {
    const bool is_depthwise = has("Depthwise");
    const Tensor image = random_codes(quint8, {1, 3, 4, 2}, 1, 0, 30);
    const int64_t side = is_matrix() ? 1 : 2;
    const Tensor filter = random_codes(qint8, {side, side, 2, is_depthwise ? channels / 2 : channels}, 2, -20, 20);
    reals_ = plain_sums(image, filter, is_depthwise);
    for (size_t i = 0; i < reals_.size(); ++i) reals_[i] *= weight_step(i);
    shape_ = is_matrix() ? Shape{12, channels} : Shape{1, 2, 3, channels};
    if (is_matrix()) return add({image.reshaped({12, 2}), filter.reshaped({2, channels})});
    add({image, filter});
    call_.attrs = {{"strides", Ints{1, 1, 1, 1}}, {"padding", "VALID"}};
  }

  /// Wide integers become floats, and narrow ones stay codes.
  void add_term(const Tensor& term, double step) {
    std::vector<double> values(term.size());
    for (int64_t i = 0; i < term.size(); ++i) values[i] = element(term, i);
    for (size_t i = 0; i < reals_.size(); ++i) reals_[i] += values[i % values.size()] * step;
    add({term.dtype() == qint32 ? stored(values, float32, term.shape()) : term});
  }

  void add_summand() {
    if (!has("Requantize")) return add_term(random_integers(shape_, 4), 1);
    const bool is_signed = has("Signed");
    add_term(is_signed ? random_codes(qint8, shape_, 4, -99, 99) : random_codes(quint8, shape_, 4, 0, 200), 4);
    add({reals(0), reals(is_signed ? 4 * 127 : 4 * 255)});
  }

  Applying call_;
  std::vector<double> reals_;
  Shape shape_;
  Tensor expected_;
};

TEST(FusedProducts, EachDoesWhatItsNameSays) {
  int count = 0;
  for (int i = 0; i < op_count(); ++i) {
    const std::string& name = op_at(i).name();
    if (!name.starts_with("QuantizedConv2D") && !name.starts_with("QuantizedDepthwise") &&
        !name.starts_with("QuantizedMatMulWith")) {
      continue;
    }
    SCOPED_TRACE(name);
    FusedCase(name).check();
    ++count;
  }
  EXPECT_EQ(count, 21);
}

TEST(FusedProducts, ARealBiasMakesUpForTheMinimumOfTheData) {
  const auto with = [](const Tensor& bias) {
    return Applying{"QuantizedMatMulWithBias",
                    {qu8({{10, 12}}), qi8({{1, 2}, {3, 4}}), bias, reals(-10), reals(245), reals(-127), reals(127)}};
  };
  with(reals({100, 200})).gives({qi32({{106, 208}})});
  with(qi32({100, 200})).gives({qi32({{146, 268}})});
  with(reals({100})).fails("one number for each channel");
}

TEST(FusedProducts, PaddingMayBeListed) {
  const Attrs attrs{
      {"strides", Ints{1, 1, 1, 1}}, {"padding", "VALID"}, {"padding_list", Ints{0, 0, 0, 0, 2, 0, 0, 0}}};
  const Tensor filter = qi8({1, 10}).reshaped({1, 2, 1, 1});
  Applying{"QuantizedConv2DAndRelu",
           {qu8({1, 2}).reshaped({1, 1, 2, 1}), filter, reals(0), reals(255), reals(-127), reals(127)},
           attrs}
      .gives({qi32({0, 10, 21}).reshaped({1, 1, 3, 1}), reals(-0x1p31), reals(0x1p31)});
}

TEST(FusedProducts, SumBytesOfEitherSignAtAnyDepth) {
  const Tensors ranges{reals(0), reals(255), reals(-127), reals(127)};
  const auto with = [&](const char* name, Tensors inputs, const Attrs& attrs) {
    inputs.insert(inputs.end(), ranges.begin(), ranges.end());
    return Applying{name, inputs, attrs};
  };
  for (const int64_t depth : {3, 8, 70}) {
    for (const DType dtype : {quint8, qint8}) {
      const Tensor image =
          random_codes(dtype, {1, 5, 4, depth}, 1, dtype == quint8 ? 0 : -128, dtype == quint8 ? 256 : 128);
      const Tensor filter = random_codes(qint8, {2, 2, depth, 35}, 2, -128, 128);
      with("QuantizedConv2DPerChannel", {image, filter}, {{"strides", Ints{1, 1, 1, 1}}, {"padding", "VALID"}})
          .gives({stored(plain_sums(image, filter, false), qint32, {1, 4, 3, 35})});
    }
    // One row times transposed weights is the same sums as the weights times one column, but the signs change sides.
    const Tensor row = random_codes(quint8, {1, 1, 1, depth}, 3, 0, 256);
    const Tensor weights = random_codes(qint8, {1, 1, 6, depth}, 4, -128, 128);
    with("QuantizedMatMulWithBias",
         {row.reshaped({1, depth}), weights.reshaped({6, depth}), Tensor::zeros(qint32, {6})}, {{"transpose_b", true}})
        .gives({stored(plain_sums(weights, row.reshaped({1, 1, depth, 1}), false), qint32, {1, 6})});
  }
}

TEST(QuantizedMatMul, ReadsItsRangesAtEachCall) {
  Eager eager;
  const auto product = [&](float low, float high) {
    const AnyOperand code = constant(eager, qu8({{5}}));
    const AnyOperand min = constant(eager, reals(low));
    const AnyOperand max = constant(eager, reals(high));
    return apply_op("QuantizedMatMul", {code, code, min, max, min, max}).outputs[0].tensor().values<int32_t>()[0];
  };
  EXPECT_EQ(product(0, 255), 25);
  EXPECT_EQ(product(-2, 253), 9);
  EXPECT_THROW(product(1, 0), InvalidArgument);
}

TEST(QuantizedMatMul, IsExactBeyondWhatAFloatHolds) {
  const Tensor a = random_codes(quint8, {1, 1, 3, 1001}, 1, 200, 256);
  const Tensor b = random_codes(quint8, {1, 1, 1001, 5}, 2, 200, 256);
  Applying{"QuantizedMatMul", {a.reshaped({3, 1001}), b.reshaped({1001, 5}), reals(0), reals(1), reals(0), reals(1)}}
      .gives({stored(plain_sums(a, b, false), qint32, {3, 5})});
}

TEST(QuantizedMatMul, TakesRangesFarFromZeroAndEmptyMatrices) {
  const auto product = [](const Tensor& a, const Tensor& b) {
    return Applying{
        "QuantizedMatMul", {a, b, reals(20000), reals(20255), reals(-9255), reals(-9000)}, {{"transpose_b", true}}};
  };
  product(qu8({{1, 3}}), qu8({{254, 0}})).gives({qi32({{20001 * -9001 + 20003 * -9255}})});
  product(Tensor(quint8, {1, 0}), Tensor(quint8, {2, 0})).gives({qi32({{0, 0}})});
  product(qu8({{1, 3}}), qu8({{1}})).fails("inner sizes differ");
}

TEST(QuantizedConv2D, IsExactBeyondWhatAFloatHolds) {
  const Tensor image = random_codes(quint8, {1, 14, 14, 32}, 1, 200, 256);
  const Tensor filter = random_codes(quint8, {3, 3, 32, 32}, 2, 200, 256);
  Applying{"QuantizedConv2D",
           {image, filter, reals(0), reals(1), reals(0), reals(1)},
           {{"strides", Ints{1, 1, 1, 1}}, {"padding", "VALID"}}}
      .gives({stored(plain_sums(image, filter, false), qint32, {1, 12, 12, 32})});
}

/// With scales of 1, and a zero point of 1 for `lhs`.
Applying uniform_convolution(const Tensor& lhs, const Tensor& rhs, Attrs attrs) {
  for (const std::string prefix : {"lhs", "rhs", "output"}) {
    attrs.set(prefix + "_quantization_min_val", -128);
    attrs.set(prefix + "_quantization_max_val", 127);
  }
  attrs.set("Tout", qint32);
  if (!attrs.find("padding")) attrs.set("padding", "VALID");
  return {
      "UniformQuantizedConvolution", {lhs, rhs, reals(1), scalar(1), reals(1), scalar(0), reals(1), scalar(0)}, attrs};
}

TEST(UniformQuantizedConvolution, DilatesAndPadsWithTheZeroPoint) {
  uniform_convolution(qi8({{{2, 3}}}), qi8({{{1, 10}}}), {{"padding", "SAME"}, {"lhs_dilation", Ints{2}}})
      .gives({qi32({{{1, 20, 2}}})});
}

TEST(UniformQuantizedConvolution, GroupsTheBatchOrTheFeatures) {
  const Tensor rhs = qi8({{{1}}, {{10}}});
  uniform_convolution(qi8({{{2, 3}}, {{4, 5}}}), rhs, {{"batch_group_count", 2}}).gives({qi32({{{1, 2}, {30, 40}}})});
  uniform_convolution(qi8({{{2, 3}, {4, 5}}}), rhs, {{"feature_group_count", 2}}).gives({qi32({{{1, 2}, {30, 40}}})});
  uniform_convolution(qi8({{{2, 3}}}), rhs, {{"batch_group_count", 2}}).fails("divide the 1 examples");
}

TEST(UniformQuantizedConvolution, TakesAnyNumberOfSpatialAxes) {
  uniform_convolution(qi8({2, 3, 4, 5, 6, 7}).reshaped({1, 1, 3, 1, 1, 2}), qi8({1, 10}).reshaped({1, 1, 2, 1, 1, 1}),
                      {})
      .gives({qi32({31, 42, 53, 64}).reshaped({1, 1, 2, 1, 1, 2})});
}

TEST(UniformQuantizedConvolution, RejectsBadDimensionNumbers) {
  const Tensor one = qi8({{{1}}});
  uniform_convolution(one, one, {{"dimension_numbers", "\x1a\x05"}}).fails("not a serialized message");
  uniform_convolution(one, one, {{"dimension_numbers", "\x18\x02"}}).fails("must name each");
}

TEST(UniformQuantizedDotHybrid, QuantizesEachRowByItsOwnRange) {
  const Attrs attrs{{"Tout", float32}, {"rhs_quantization_min_val", -128}, {"rhs_quantization_max_val", 127}};
  Applying{"UniformQuantizedDotHybrid",
           {reals({{255, 1.4}, {-510, -3.2}, {0, 0}}), qi8({{1}, {3}}), reals(0.5), scalar(1)},
           attrs}
      .gives({reals({{1}, {-4}, {0}})});
}

}  // namespace
}  // namespace runnel
