// Convolutions in which each channel has a filter of its own. They do so little arithmetic that a thread for each pack
// of the result, with the epilogue in its store, needs only the caches.

#include "runnel/cuda/depthwise.h"

#include "runnel/compute/window/geometry.h"
#include "runnel/cuda/epilogue.h"
#include "runnel/cuda/source.h"

namespace runnel::cuda {
namespace {

constexpr std::string_view depthwise_source = R"cuda(
using Lanes = Pack<float, lanes>;
template <class A> constexpr int from_size = is_forward ? A::input : A::output;
template <class A> constexpr int to_size = is_forward ? A::output : A::input;

// The place that meets `at` under this tap of the filter, or a negative number if there is none.
template <class A> int opposite(int at, int tap) {
  const int reach = is_forward ? at * A::stride + tap * A::dilation - A::pad : at + A::pad - tap * A::dilation;
  if (reach < 0 || (!is_forward && reach % A::stride != 0)) return -1;
  const int place = is_forward ? reach : reach / A::stride;
  return place < from_size<A> ? place : -1;
}

extern "C" __global__ void run(const float* from, const float* filter, EPILOGUE_PARAMETERS float* __restrict__ out,
                               i64 elements) {
  start_kernel();
  const Index at = (Index(blockIdx.x) * 256 + threadIdx.x) * lanes;
  if (at >= Index(elements)) return;
  const Index channel = at % channels, pixel = at / channels;
  const Index line = pixel / to_size<Width>, plane = line / to_size<Height>, image = plane / to_size<Depth>;
  Lanes sum{};
  for (int k = 0; k < Depth::size; ++k) {
    const int z = opposite<Depth>(int(plane % to_size<Depth>), k);
    for (int j = 0; j < Height::size; ++j) {
      const int y = opposite<Height>(int(line % to_size<Height>), j);
      _Pragma("unroll 7") for (int i = 0; i < Width::size; ++i) {
        const int x = opposite<Width>(int(pixel % to_size<Width>), i);
        if ((x | y | z) < 0) continue;
        const Index source = ((image * from_size<Depth> + z) * from_size<Height> + y) * from_size<Width> + x;
        const Lanes value = load<lanes>(from + (source * channels + channel));
        const Lanes weight = load<lanes>(filter + (((Index(k) * Height::size + j) * Width::size + i) * channels + channel));
        UNROLL for (int lane = 0; lane < lanes; ++lane) sum.at[lane] = fmaf(value.at[lane], weight.at[lane], sum.at[lane]);
      }
    }
  }
  store(out + at, EPILOGUE(sum, pixel, channel));
}
)cuda";

}  // namespace

std::optional<Step> generate_depthwise(const Conv& conv, const Queue& queue) {
  const int64_t channels = conv.groups;
  if (conv.dtype != DType::float32 || conv.pass == Conv::Pass::filter_gradient || channels == 1 ||
      conv.input_channels != channels || conv.output_channels != channels) {
    return std::nullopt;
  }
  const bool is_forward = conv.pass == Conv::Pass::forward;
  const int64_t inputs = conv.batch * input_pixels(conv.window) * channels;
  const int64_t outputs = conv.batch * output_pixels(conv.window) * channels;
  const int64_t elements = is_forward ? outputs : inputs;
  const int lanes = channels % 4 == 0 ? 4 : 1;
  const std::string source = index_types(std::max({inputs, outputs, filter_size(conv)})) + window_axes(conv.window) +
                             constants({{"channels", channels}, {"lanes", lanes}, {"is_forward", is_forward}}) +
                             epilogue_macros(conv.epilogue, channels, lanes) + std::string(depthwise_source);
  return kernel_step(queue, source, {.grid = grid_for(elements / lanes), .numbers = {elements}});
}

}  // namespace runnel::cuda
