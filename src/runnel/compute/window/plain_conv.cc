// Convolution by plain loops, for integers and for windows that are mostly padding.

#include <algorithm>

#include "runnel/compute/product/block.h"
#include "runnel/compute/window/conv.h"

namespace runnel {
namespace {

/// Calls `body(input, output, tap)` wherever a tap of the window meets the input, with flat indices that extend the
/// given ones by the axes from `axis` on.
void for_each_meeting(const Window& window, size_t axis, int64_t input, int64_t output, int64_t tap,
                      FunctionRef<void(int64_t, int64_t, int64_t)> body) {
  if (axis == window.size()) return body(input, output, tap);
  const WindowAxis& w = window[axis];
  for (int64_t o = 0; o < w.output; ++o) {
    for (int64_t t = 0; t < w.size; ++t) {
      const int64_t i = o * w.stride + t * w.dilation - w.pad_before;
      if (i < 0 || i >= w.input) continue;
      for_each_meeting(window, axis + 1, input * w.input + i, output * w.output + o, tap * w.size + t, body);
    }
  }
}

template <class T>
void add_image(const Conv& conv, int64_t image, const T* first, const T* second, T* result) {
  const int64_t sources = conv.input_channels / conv.groups;
  const int64_t results = conv.output_channels / conv.groups;
  for_each_meeting(conv.window, 0, image, image, 0, [&](int64_t input, int64_t output, int64_t tap) {
    for (int64_t channel = 0; channel < conv.input_channels; ++channel) {
      const int64_t column = channel / sources * results;
      const int64_t x = input * conv.input_channels + channel;
      const int64_t y = output * conv.output_channels + column;
      const int64_t w = (tap * sources + channel % sources) * conv.output_channels + column;
      if (conv.pass == Conv::Pass::forward) {
        for (int64_t i = 0; i < results; ++i) result[y + i] += first[x] * second[w + i];
      } else if (conv.pass == Conv::Pass::input_gradient) {
        for (int64_t i = 0; i < results; ++i) result[x] += first[y + i] * second[w + i];
      } else {
        for (int64_t i = 0; i < results; ++i) result[w + i] += first[x] * second[y + i];
      }
    }
  });
}

template <class T>
void run_plain_conv(const Conv& conv, const StepArgs& args) {
  const auto* first = static_cast<const T*>(args.inputs[0]);
  const auto* second = static_cast<const T*>(args.inputs[1]);
  auto* result = static_cast<T*>(args.outputs[0]);
  if (conv.pass == Conv::Pass::filter_gradient) {
    std::fill_n(result, filter_size(conv), T{0});
    for (int64_t image = 0; image < conv.batch; ++image) add_image(conv, image, first, second, result);
    return;
  }
  const bool is_forward = conv.pass == Conv::Pass::forward;
  const int64_t channels = is_forward ? conv.output_channels : conv.input_channels;
  const int64_t image_size = channels * (is_forward ? output_pixels(conv.window) : input_pixels(conv.window));
  args.pool.for_ranges(conv.batch, output_pixels(conv.window) * filter_size(conv), [&](int64_t begin, int64_t end) {
    std::fill(result + begin * image_size, result + end * image_size, T{0});
    for (int64_t image = begin; image < end; ++image) add_image(conv, image, first, second, result);
    if constexpr (std::is_same_v<T, float>) {
      const Target<T> output = output_target<T>(args, conv.epilogue, channels);
      for (int64_t at = begin * image_size; at < end * image_size; at += channels) {
        product_kernels<T>().sum(result + at, 1, 0, channels, output.at(at, 0));
      }
    }
  });
}

}  // namespace

template <class T>
Step prepare_plain_conv(const Conv& conv) {
  return {.run = [conv](const StepArgs& args) { run_plain_conv<T>(conv, args); }};
}

template Step prepare_plain_conv<float>(const Conv&);
template Step prepare_plain_conv<double>(const Conv&);
template Step prepare_plain_conv<uint32_t>(const Conv&);

}  // namespace runnel
