// Chooses the algorithm for a convolution.

#include "runnel/compute/window/conv.h"

#include <algorithm>

#include "runnel/base/memory.h"
#include "runnel/compute/product/adapters.h"
#include "runnel/compute/product/words.h"
#include "runnel/compute/window/depthwise.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

struct ArraySizes {
  int64_t first;
  int64_t second;
  int64_t result;
};

ArraySizes array_sizes(const Conv& conv) {
  const int64_t x = conv.batch * input_pixels(conv.window) * conv.input_channels;
  const int64_t y = conv.batch * output_pixels(conv.window) * conv.output_channels;
  if (conv.pass == Conv::Pass::forward) return {x, filter_size(conv), y};
  if (conv.pass == Conv::Pass::input_gradient) return {y, filter_size(conv), x};
  return {x, y, filter_size(conv)};
}

/// A stride or dilation that is never taken is set to 1, so that it counts against no algorithm.
Conv without_idle_steps(Conv conv) {
  for (WindowAxis& axis : conv.window) {
    if (axis.output <= 1) axis.stride = 1;
    if (axis.size <= 1) axis.dilation = 1;
  }
  return conv;
}

bool is_pointwise(const Conv& conv) {
  return conv.groups == 1 && std::ranges::all_of(conv.window, [](const WindowAxis& axis) {
           return axis.size == 1 && axis.stride == 1 && axis.pad_before == 0 && axis.input == axis.output;
         });
}

MatMul as_matmul(const Conv& conv) {
  const int64_t pixels = conv.batch * input_pixels(conv.window);
  const int64_t in = conv.input_channels;
  const int64_t out = conv.output_channels;
  if (conv.pass == Conv::Pass::filter_gradient) {
    return {.dtype = conv.dtype, .m = in, .n = out, .k = pixels, .transpose_a = true};
  }
  const bool is_forward = conv.pass == Conv::Pass::forward;
  return {.dtype = conv.dtype,
          .m = pixels,
          .n = is_forward ? out : in,
          .k = is_forward ? in : out,
          .transpose_b = !is_forward,
          .epilogue = conv.epilogue};
}

/// Whether writing out the padding, or preparing each phase of a strided gradient, would dwarf the useful work.
bool is_too_sparse(const Conv& conv) {
  constexpr double max_waste = 64;
  constexpr double max_phases = 4096;
  double spanned = 1;
  double used = 1;
  double phases = 1;
  for (const WindowAxis& axis : conv.window) {
    const auto real = [](int64_t value) { return static_cast<double>(value); };
    spanned *= real(axis.output - 1) * real(axis.stride) + real(axis.size - 1) * real(axis.dilation) + 1;
    used *= std::max(real(axis.input), real(axis.output) * real(axis.size));
    phases *= real(std::min(axis.stride, axis.input));
  }
  return spanned > max_waste * used || (conv.pass == Conv::Pass::input_gradient && phases > max_phases);
}

template <class T>
Step prepare_direct(const Conv& conv, const StepOptions& options) {
  return conv.pass == Conv::Pass::filter_gradient ? prepare_direct_filter_gradient<T>(conv, options)
                                                  : prepare_direct_conv<T>(conv, options);
}

template <class T>
Step prepare_real(const Conv& conv, const StepOptions& options) {
  const ArraySizes sizes = array_sizes(conv);
  if (sizes.first == 0 || sizes.second == 0 || is_too_sparse(conv)) return prepare_plain_conv<T>(conv);
  if (std::optional<Step> step = prepare_planar_conv<T>(conv)) return *std::move(step);
  if (is_depthwise(conv)) return prepare_depthwise_conv<T>(conv);
  if constexpr (std::is_same_v<T, float>) {
    const auto fallback = [&] { return prepare_direct<T>(conv, {.threads = options.threads}); };
    if (std::optional<Step> step = prepare_winograd_conv(conv, options, fallback)) return *std::move(step);
  }
  return prepare_direct<T>(conv, options);
}

}  // namespace

std::optional<Step> prepare_word_conv(const Conv& given, Word word, const StepOptions& options) {
  Conv conv = without_idle_steps(given);
  if (is_pointwise(conv)) return prepare_word_matmul(as_matmul(conv), word, options);
  const ArraySizes sizes = array_sizes(conv);
  if (sizes.first == 0 || sizes.second == 0 || is_too_sparse(conv)) return std::nullopt;
  const int64_t depth = conv.input_channels / conv.groups;
  conv.input_channels = ceil_div(depth, elements_in(word)) * conv.groups;
  return from_elements(prepare_direct_conv(conv, options, *word_kernels(word)), word, {sizes.first / depth, depth, 1},
                       {tap_count(conv.window), depth, conv.output_channels});
}

Step prepare(const Conv& given, const StepOptions& options) {
  constexpr DTypeSet supported = floats | DType::int32;
  if (!supported.contains(given.dtype)) throw_unsupported(given.dtype, supported);
  check_epilogue(given.epilogue, given.dtype);
  const Conv conv = without_idle_steps(given);
  const ArraySizes sizes = array_sizes(conv);
  if (sizes.result == 0) return idle_step();
  if (is_pointwise(conv)) return prepare(as_matmul(conv), options);

  if (conv.dtype == DType::float32) return prepare_real<float>(conv, options);
  if (conv.dtype == DType::float64) return prepare_real<double>(conv, options);
  if (conv.dtype == DType::int32) {
    std::optional<Step> step;
    if (conv.pass == Conv::Pass::forward) step = prepare_word_conv(conv, Word::int32, options);
    return step ? *std::move(step) : prepare_plain_conv<uint32_t>(conv);
  }
  return through_type(conv.dtype, DType::float32, prepare_real<float>(conv, {.threads = options.threads}),
                      {sizes.first, sizes.second}, sizes.result, options);
}

}  // namespace runnel
