#include <algorithm>

#include "runnel/compute/window/geometry.h"
#include "runnel/cuda/blas.h"
#include "runnel/cuda/source.h"
#include "runnel/cuda/tiled_product.h"

namespace runnel::cuda {
namespace {

using Factor = TiledProduct::Factor;

constexpr int64_t max_elements = int64_t{1} << 30;
constexpr int64_t max_batch = 65535;  // The depth of a grid.

constexpr std::string_view gather_source = R"cuda(
// Where a tap of the window at one place reads the input or, backwards, which output reads this input through it.
template <class A, bool Backwards> bool follow(Index& place, Index& tap, Offset& offset, Offset& stride) {
  constexpr int from = Backwards ? A::input : A::output, to = Backwards ? A::output : A::input;
  const int at = place % from, shift = int(tap % A::size) * A::dilation - A::pad;
  const Index other = Backwards ? Index(at - shift) / A::stride : at * A::stride + shift;
  const bool is_inside = Backwards ? other < to && at >= shift && Index(at - shift) % A::stride == 0
                                   : other < to || (A::pad == 0 && (from - 1) * A::stride + (A::size - 1) * A::dilation < to);
  place /= from;
  tap /= A::size;
  offset += other * stride;
  stride *= to;
  return is_inside;
}

// An element of the matrix whose rows are the windows of an image: `column` is a tap and a channel.
template <int Lanes, int Channels, bool Backwards> Pack<float, Lanes> gather(const float* image, Index place, Index column) {
  Index tap = column / Channels;
  Offset offset = column % Channels, stride = Channels;
  bool is_inside = follow<Width, Backwards>(place, tap, offset, stride);
  is_inside &= follow<Height, Backwards>(place, tap, offset, stride);
  is_inside &= follow<Depth, Backwards>(place, tap, offset, stride);
  return is_inside ? load<Lanes>(image + Offset(offset + place * stride)) : Pack<float, Lanes>{};
}
)cuda";

int lanes_for(int64_t run) { return run % 4 == 0 ? 4 : 1; }

Factor dense_factor(bool runs_along_k, int64_t outer, int64_t k) {
  const int64_t run = runs_along_k ? k : outer;
  return {fmt::format("return load<{}>(data + ({} * {} + {}));", lanes_for(run), runs_along_k ? "outer" : "k", run,
                      runs_along_k ? "k" : "outer"),
          runs_along_k, lanes_for(run)};
}

Factor gathered_factor(int64_t channels, Conv::Pass pass) {
  const bool runs_along_k = pass != Conv::Pass::filter_gradient;
  return {fmt::format("return gather<{}, {}, {}>(data, {});", lanes_for(channels), channels,
                      pass == Conv::Pass::input_gradient, runs_along_k ? "outer, k" : "k, outer"),
          runs_along_k, lanes_for(channels)};
}

/// The filter with its taps and output channels along `k`.
Factor transposed_filter(const Conv& conv) {
  const int lanes = lanes_for(conv.output_channels);
  return {fmt::format("return load<{0}>(data + ((k / {2} * {1} + outer) * {2} + k % {2}));", lanes, conv.input_channels,
                      conv.output_channels),
          true, lanes};
}

}  // namespace

std::optional<TiledProduct> as_tiled(const MatMul& product) {
  const auto [m, n, k] = std::tuple(product.m, product.n, product.k);
  const int64_t batch = product.batch.size();
  if (product.dtype != DType::float32 || batch > max_batch || std::max({m * k, k * n, m * n}) > max_elements / batch) {
    return std::nullopt;
  }
  TiledProduct tiled{m, n, k, dense_factor(!product.transpose_a, m, k), dense_factor(product.transpose_b, n, k)};
  tiled.a.batch_stride = batch_stride(product.batch, product.a_batch_strides);
  tiled.b.batch_stride = batch_stride(product.batch, product.b_batch_strides);
  tiled.epilogue = product.epilogue;
  tiled.batch = batch;
  return tiled;
}

std::optional<TiledProduct> as_tiled(const Conv& conv) {
  const int64_t inputs = conv.batch * input_pixels(conv.window);
  const int64_t outputs = conv.batch * output_pixels(conv.window);
  const int64_t taps = tap_count(conv.window);
  const auto [from, to] = std::pair(conv.input_channels, conv.output_channels);
  if (conv.dtype != DType::float32 || conv.groups != 1 ||
      std::max({inputs * from, outputs * to, filter_size(conv)}) > max_elements) {
    return std::nullopt;
  }
  TiledProduct product;
  if (conv.pass == Conv::Pass::forward) {
    product = {outputs, to, taps * from, gathered_factor(from, conv.pass), dense_factor(false, to, taps * from)};
  } else if (conv.pass == Conv::Pass::input_gradient) {
    product = {inputs, from, taps * to, gathered_factor(to, conv.pass), transposed_filter(conv)};
  } else {
    product = {taps * from, to, outputs, gathered_factor(from, conv.pass), dense_factor(false, to, outputs)};
  }
  product.definitions = window_axes(conv.window) + std::string(gather_source);
  product.epilogue = conv.epilogue;
  return product;
}

}  // namespace runnel::cuda
