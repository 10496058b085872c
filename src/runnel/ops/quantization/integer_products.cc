#include "runnel/ops/quantization/integer_products.h"

#include <algorithm>
#include <limits>

#include "runnel/compute/product/words.h"
#include "runnel/compute/window/conv.h"
#include "runnel/ops/quantization/ranges.h"

namespace runnel {
namespace {

bool holds_plain(const Centered& side, DType dtype) {
  return unquantized(side.codes.dtype()) == dtype &&
         std::ranges::all_of(side.zero_points.values<int32_t>(), [](int32_t zero) { return zero == 0; });
}

Word word_for(const Centered& a, const Centered& b) {
  if (holds_plain(a, DType::uint8) && holds_plain(b, DType::int8) && word_kernels(Word::byte_quad)) {
    return Word::byte_quad;
  }
  return std::max(a.reach, b.reach) <= std::numeric_limits<int16_t>::max() ? Word::int16_pair : Word::int32;
}

/// The differences, as the elements of a word.
Tensor elements_of(const Centered& side, Word word, ThreadPool& pool) {
  const DType dtype = word == Word::int32 ? DType::int32 : DType::int16;
  if (word == Word::byte_quad || holds_plain(side, dtype)) return side.codes;
  const Shape& shape = side.codes.shape();
  const Expr difference = as_int(Expr::input(0, side.codes.dtype())) - Expr::input(1, DType::int32);
  Tensor elements(dtype, shape);
  run_primitive(Map{.shape = shape,
                    .inputs = {{side.codes.dtype(), broadcast_strides(shape, shape)},
                               {DType::int32, broadcast_strides(side.zero_points.shape(), shape)}},
                    .outputs = {cast(difference, dtype)}},
                {side.codes.data(), side.zero_points.data()}, {elements.data()}, pool);
  return elements;
}

Tensor run_on_words(const Step& step, Word word, const Centered& a, const Centered& b, const Shape& result,
                    ThreadPool& pool) {
  const Tensor left = elements_of(a, word, pool);
  const Tensor right = elements_of(b, word, pool);
  Tensor sums(DType::int32, result);
  Tensor scratch(DType::uint8, {static_cast<int64_t>(step.scratch_bytes)});
  const void* const inputs[] = {left.data(), right.data()};
  void* const outputs[] = {sums.data()};
  step.run({inputs, outputs, scratch.bytes().data(), pool});
  return sums;
}

bool has_no_terms(const Centered& a, const Centered& b, const Shape& result) {
  return a.codes.size() == 0 || b.codes.size() == 0 || result.size() == 0;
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
  const Shape result{product.m, product.n};
  if (has_no_terms(a, b, result)) return Tensor::zeros(DType::int32, result);
  const Word word = word_for(a, b);
  return run_on_words(prepare_word_matmul(product, word, {.threads = pool.threads()}), word, a, b, result, pool);
}

Tensor integer_convolution(const Conv& conv, const Centered& images, const Centered& filter, const Shape& result,
                           ThreadPool& pool) {
  if (has_no_terms(images, filter, result)) return Tensor::zeros(DType::int32, result);
  const StepOptions options{.threads = pool.threads()};
  const Word word = word_for(images, filter);
  if (const std::optional<Step> step = prepare_word_conv(conv, word, options)) {
    return run_on_words(*step, word, images, filter, result, pool);
  }
  return run_on_words(prepare_plain_conv<uint32_t>(conv), Word::int32, images, filter, result, pool);
}

}  // namespace runnel
