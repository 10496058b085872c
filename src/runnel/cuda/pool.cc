#include <algorithm>

#include "runnel/compute/window/geometry.h"
#include "runnel/cuda/generated.h"
#include "runnel/cuda/source.h"

namespace runnel::cuda {
namespace {

// One thread makes each pack of the output. A gradient gathers from the windows that cover it, so it needs no atomics.
constexpr std::string_view window_source = R"cuda(
using Lanes = Pack<T, lanes>;
#define EACH_LANE UNROLL for (int lane = 0; lane < lanes; ++lane)

struct Range { int begin, end; };
template <class A> Range inputs_of(int window) {
  const int first = window * A::stride - A::pad;
  return {max(first, 0), min(first + A::size, A::input)};
}
template <class A> Range windows_of(int input) {
  const int before = input + A::pad - A::size;
  return {before < 0 ? 0 : before / A::stride + 1, min((input + A::pad) / A::stride + 1, A::output)};
}

template <bool IsInput> struct Point {
  static constexpr int depth = IsInput ? Depth::input : Depth::output;
  static constexpr int height = IsInput ? Height::input : Height::output;
  static constexpr int width = IsInput ? Width::input : Width::output;
  Index image;
  int z, y, x;
  Index channel;

  static Point of_thread() {
    const Index at = (Index(blockIdx.x) * 256 + threadIdx.x) * lanes;
    const Index pixel = at / channels;
    return {pixel / width / height / depth, int(pixel / width / height % depth), int(pixel / width % height),
            int(pixel % width), at % channels};
  }
  Index offset() const { return (((image * depth + z) * height + y) * width + x) * channels + channel; }
  template <class A> static Range across(int at) { return IsInput ? windows_of<A>(at) : inputs_of<A>(at); }
  // The inputs that a window covers, or the windows that cover an input.
  template <class Body> void each_opposite(Body body) const {
    const Range zs = across<Depth>(z), ys = across<Height>(y), xs = across<Width>(x);
    for (int k = zs.begin; k < zs.end; ++k)
      for (int j = ys.begin; j < ys.end; ++j)
        for (int i = xs.begin; i < xs.end; ++i) body(Point<!IsInput>{image, k, j, i, channel});
  }
  T opposite_count() const {
    const Range zs = across<Depth>(z), ys = across<Height>(y), xs = across<Width>(x);
    return T(Index(zs.end - zs.begin) * (ys.end - ys.begin) * (xs.end - xs.begin));
  }
};
using Input = Point<true>;
using Output = Point<false>;
)cuda";

// As on the CPU, a maximum passes over a NaN.
constexpr std::string_view max_source = R"cuda(
extern "C" __global__ void run(const T* x, T* __restrict__ y) {
  start_kernel();
  const Output window = Output::of_thread();
  if (window.image >= batch) return;
  Lanes best;
  EACH_LANE best.at[lane] = sizeof(T) == 4 ? -0x1.fffffep127 : -0x1.fffffffffffffp1023;
  window.each_opposite([&](Input tap) {
    const Lanes value = load<lanes>(x + tap.offset());
    EACH_LANE best.at[lane] = value.at[lane] > best.at[lane] ? value.at[lane] : best.at[lane];
  });
  store(y + window.offset(), best);
}
)cuda";

// The gradient goes to the first of equal maxima, and to a NaN only if that comes first.
constexpr std::string_view max_gradient_source = R"cuda(
extern "C" __global__ void run(const T* x, const T* dy, T* __restrict__ dx) {
  start_kernel();
  const Input self = Input::of_thread();
  if (self.image >= batch) return;
  Lanes sum{};
  self.each_opposite([&](Output window) {
    Lanes best{};
    bool is_mine[lanes] = {};
    bool is_first = true;
    window.each_opposite([&](Input tap) {
      const Lanes value = load<lanes>(x + tap.offset());
      EACH_LANE if (is_first || value.at[lane] > best.at[lane]) {
        best.at[lane] = value.at[lane];
        is_mine[lane] = tap.offset() == self.offset();
      }
      is_first = false;
    });
    const Lanes share = load<lanes>(dy + window.offset());
    EACH_LANE if (is_mine[lane] && (!gates || best.at[lane] > 0)) sum.at[lane] += share.at[lane];
  });
  store(dx + self.offset(), sum);
}
)cuda";

constexpr std::string_view average_source = R"cuda(
extern "C" __global__ void run(const T* x, T* __restrict__ y) {
  start_kernel();
  const Output window = Output::of_thread();
  if (window.image >= batch) return;
  Lanes sum{};
  window.each_opposite([&](Input tap) {
    const Lanes value = load<lanes>(x + tap.offset());
    EACH_LANE sum.at[lane] += value.at[lane];
  });
  EACH_LANE sum.at[lane] /= window.opposite_count();
  store(y + window.offset(), sum);
}
)cuda";

constexpr std::string_view average_gradient_source = R"cuda(
extern "C" __global__ void run(const T* dy, T* __restrict__ dx) {
  start_kernel();
  const Input self = Input::of_thread();
  if (self.image >= batch) return;
  Lanes sum{};
  self.each_opposite([&](Output window) {
    const Lanes share = load<lanes>(dy + window.offset());
    EACH_LANE sum.at[lane] += share.at[lane] / window.opposite_count();
  });
  store(dx + self.offset(), sum);
}
)cuda";

bool has_input_in_each_window(const WindowAxis& axis) {
  return axis.dilation == 1 && axis.pad_before >= 0 && axis.pad_before < axis.size &&
         (axis.output - 1) * axis.stride - axis.pad_before < axis.input;
}

}  // namespace

Step generate(const Pool& pool, const Queue& queue) {
  const std::string axes = window_axes(pool.window);
  if (!(DType::float32 | DType::float64).contains(pool.dtype) ||
      !std::ranges::all_of(pool.window, has_input_in_each_window)) {
    throw Unimplemented("a GPU lacks this form of pooling");
  }
  constexpr std::array kernels{max_source, max_gradient_source, average_source, average_gradient_source};
  const bool is_gradient = pool.pass == Pool::Pass::max_gradient || pool.pass == Pool::Pass::average_gradient;
  const int64_t inputs = pool.batch * input_pixels(pool.window) * pool.channels;
  const int64_t outputs = pool.batch * output_pixels(pool.window) * pool.channels;
  const int lanes = pool.channels % 4 == 0 ? 4 : 1;
  const std::string source =
      index_types(std::max(inputs, outputs)) + axes +
      constants({{"batch", pool.batch}, {"channels", pool.channels}, {"lanes", lanes}, {"gates", pool.gate_by_input}}) +
      fmt::format("using T = {};{}{}", type_name(pool.dtype), window_source, kernels[static_cast<size_t>(pool.pass)]);
  return kernel_step(queue, source, {grid_for((is_gradient ? inputs : outputs) / lanes)});
}

}  // namespace runnel::cuda
