// Times float32 products, convolutions and pooling, on one thread and on all.
//
// `of_peak` is the rate of multiply-adds as a share of what the same threads reach on registers alone. It counts those
// of the direct method, so Winograd's can pass 1. A case named "cold" takes turns between enough copies of its weights
// to read them from memory, as a large model does.

#include <benchmark/benchmark.h>

#include <algorithm>
#include <random>
#include <string>
#include <vector>

#include "runnel/base/denormals.h"
#include "runnel/base/memory.h"
#include "runnel/compute/peak.h"
#include "runnel/compute/step.h"
#include "runnel/compute/window/geometry.h"

namespace runnel {
namespace {

enum class Weights : uint8_t { changing, steady, cold };

struct Case {
  std::string name;
  Primitive primitive;
  std::vector<int64_t> input_sizes;
  int64_t output_size = 0;
  int64_t multiply_adds = 0;
  Weights weights = Weights::changing;
};

void add_epilogue_inputs(Case& c, const Epilogue& epilogue, int64_t columns) {
  c.input_sizes.insert(c.input_sizes.end(), int{epilogue.scale} + int{epilogue.bias}, columns);
  c.input_sizes.insert(c.input_sizes.end(), int{epilogue.residual} + int{epilogue.gate}, c.output_size);
}

/// `form` has a T for each side that is transposed.
Case matmul(int64_t m, int64_t n, int64_t k, std::string_view form, Weights weights, const Epilogue& epilogue = {}) {
  const MatMul product{DType::float32, m, n, k, form[0] == 'T', form[1] == 'T', {}, {}, {}, epilogue};
  Case c{fmt::format("matmul/{}x{}x{}/{}", m, n, k, form), product, {m * k, k * n}, m * n, m * n * k, weights};
  add_epilogue_inputs(c, epilogue, n);
  return c;
}

Window square_window(int64_t side, int64_t size, int64_t stride) {
  const WindowAxis axis{side, ceil_div(side, stride), size, stride, 1, (size - 1) / 2};
  return {WindowAxis{}, axis, axis};
}

Case conv(Conv::Pass pass, int64_t batch, int64_t in, int64_t out, const Window& window, Weights weights,
          const Epilogue& epilogue = {}, int64_t groups = 1) {
  const Conv conv{DType::float32, pass, batch, in, out, groups, window, epilogue};
  const int64_t x = batch * input_pixels(window) * in;
  const int64_t y = batch * output_pixels(window) * out;
  const int64_t filter = filter_size(conv);
  const std::string shape = fmt::format("{}x{}x{}to{}/size{}/stride{}{}", batch, window[1].input, in, out,
                                        window[1].size, window[1].stride, groups > 1 ? "/depthwise" : "");
  Case c = pass == Conv::Pass::forward          ? Case{"conv/" + shape, conv, {x, filter}, y}
           : pass == Conv::Pass::input_gradient ? Case{"conv_dx/" + shape, conv, {y, filter}, x}
                                                : Case{"conv_dw/" + shape, conv, {x, y}, filter};
  c.multiply_adds = y / out * filter;
  c.weights = weights;
  add_epilogue_inputs(c, epilogue, pass == Conv::Pass::forward ? out : in);
  return c;
}

Case max_pool(Pool::Pass pass, int64_t batch, int64_t channels, const Window& window) {
  const Pool pool{DType::float32, pass, batch, channels, window};
  const int64_t x = batch * input_pixels(window) * channels;
  const int64_t y = batch * output_pixels(window) * channels;
  const std::string shape = fmt::format("{}x{}x{}/size{}", batch, window[1].input, channels, window[1].size);
  return pass == Pool::Pass::max ? Case{"pool/" + shape, pool, {x}, y} : Case{"pool_dx/" + shape, pool, {x, y}, x};
}

constexpr Epilogue bias_relu{.bias = true, .activation = Epilogue::Activation::relu};

void add_matmuls(std::vector<Case>& cases) {
  for (const int64_t side : {256, 1024, 2048}) {
    for (const char* form : {"NN", "NT", "TN"}) cases.push_back(matmul(side, side, side, form, Weights::changing));
  }
  cases.push_back(matmul(1024, 1024, 1024, "NN", Weights::steady));
  cases.push_back(matmul(128, 1536, 384, "NN", Weights::cold));
  cases.push_back(matmul(1, 64, 64, "NN", Weights::steady, bias_relu));
  cases.push_back(matmul(1, 128, 3136, "NN", Weights::steady, bias_relu));
  cases.push_back(matmul(1, 1000, 2048, "NN", Weights::cold));
  cases.push_back(matmul(1, 1024, 1024, "NN", Weights::changing));
  // A dense layer in training: the forward pass and both gradients.
  for (const auto& [batch, in, out] : {std::array<int64_t, 3>{64, 784, 256}, {64, 256, 128}, {128, 3136, 128}}) {
    cases.push_back(matmul(batch, out, in, "NN", Weights::changing, bias_relu));
    cases.push_back(matmul(batch, in, out, "NT", Weights::changing));
    cases.push_back(matmul(in, out, batch, "TN", Weights::changing));
  }
}

void add_resnet_layers(std::vector<Case>& cases) {
  Epilogue epilogue{.scale = true, .bias = true, .activation = Epilogue::Activation::relu};
  const auto add = [&](int64_t side, int64_t in, int64_t out, int64_t size, int64_t stride) {
    cases.push_back(conv(Conv::Pass::forward, 1, in, out, square_window(side, size, stride), Weights::cold, epilogue));
  };
  add(224, 3, 64, 7, 2);
  cases.push_back(max_pool(Pool::Pass::max, 1, 64, square_window(112, 3, 2)));
  for (int64_t side = 56, width = 64; side >= 7; side /= 2, width *= 2) {
    epilogue.residual = false;
    if (side < 56) add(2 * side, 2 * width, 4 * width, 1, 2);
    add(side, 4 * width, width, 1, 1);
    add(side, width, width, 3, 1);
    epilogue.residual = true;
    add(side, width, 4 * width, 1, 1);
  }
}

/// The inverted residual blocks of MobileNet and EfficientNet.
void add_mobile_layers(std::vector<Case>& cases) {
  using enum Conv::Pass;
  constexpr Epilogue epilogue{.scale = true, .bias = true, .activation = Epilogue::Activation::relu6};
  for (const auto& [side, narrow, size, stride] :
       {std::array<int64_t, 4>{56, 24, 3, 1}, {56, 24, 3, 2}, {28, 40, 5, 1}, {14, 64, 3, 1}, {7, 192, 5, 1}}) {
    const int64_t wide = 6 * narrow;
    const Window window = square_window(side, size, stride);
    cases.push_back(conv(forward, 1, wide, wide, window, Weights::steady, epilogue, wide));
    for (const Conv::Pass pass : {input_gradient, filter_gradient}) {
      cases.push_back(conv(pass, 1, wide, wide, window, Weights::changing, {}, wide));
    }
    if (stride > 1) continue;
    cases.push_back(matmul(side * side, wide, narrow, "NN", Weights::steady, epilogue));
    cases.push_back(matmul(side * side, narrow, wide, "NN", Weights::steady, epilogue));
  }
}

void add_small_convolutions(std::vector<Case>& cases) {
  using enum Conv::Pass;
  for (const auto& [side, in, out] : {std::array<int64_t, 3>{28, 1, 32}, {14, 32, 64}}) {
    cases.push_back(conv(forward, 1, in, out, square_window(side, 3, 1), Weights::steady, bias_relu));
    cases.push_back(max_pool(Pool::Pass::max, 1, out, square_window(side, 2, 2)));
    for (const Pool::Pass pass : {Pool::Pass::max, Pool::Pass::max_gradient}) {
      cases.push_back(max_pool(pass, 128, out, square_window(side, 2, 2)));
    }
  }
  for (const auto& [batch, side, in, out, stride] :
       {std::array<int64_t, 5>{128, 28, 1, 32, 1}, {128, 14, 32, 64, 1}, {32, 32, 16, 16, 1}, {32, 32, 16, 32, 2}}) {
    const Window window = square_window(side, 3, stride);
    cases.push_back(conv(forward, batch, in, out, window, Weights::changing, bias_relu));
    if (in > 1) cases.push_back(conv(input_gradient, batch, in, out, window, Weights::changing));
    cases.push_back(conv(filter_gradient, batch, in, out, window, Weights::changing));
  }
}

const void* random_floats(ScratchBuffer& buffer, int64_t count) {
  std::minstd_rand random(count);
  auto* values = reinterpret_cast<float*>(buffer.reserve(count * sizeof(float)));
  std::generate_n(values, count, [&] { return static_cast<float>(random() % 2048) / 1024 - 1; });
  return values;
}

void run_case(benchmark::State& state, const Case& c, double peak) {
  constexpr size_t cold_bytes = 96 << 20;
  constexpr size_t max_copies = 128;
  const FlushDenormals flush;
  ThreadPool pool(static_cast<int>(state.range(0)));
  const Step step = prepare_primitive(c.primitive, {pool.threads(), c.weights != Weights::changing});
  std::vector<ScratchBuffer> arrays(c.input_sizes.size());
  std::vector<const void*> inputs;
  for (size_t i = 0; i < arrays.size(); ++i) inputs.push_back(random_floats(arrays[i], c.input_sizes[i]));

  const size_t packed_bytes = step.packing ? step.packing->bytes : 0;
  const size_t copies = c.weights == Weights::cold ? std::min(ceil_div(cold_bytes, packed_bytes), max_copies) : 1;
  std::vector<ScratchBuffer> packed(step.packing ? copies : 0);
  if (step.packing && step.packing->needs_original) inputs.push_back(inputs[1]);
  for (ScratchBuffer& copy : packed) step.packing->pack(inputs[1], copy.reserve(packed_bytes), pool);

  ScratchBuffer output;
  ScratchBuffer scratch;
  void* const outputs[] = {output.reserve(c.output_size * sizeof(float))};
  const StepArgs args{inputs, outputs, scratch.reserve(step.scratch_bytes), pool};
  size_t turn = 0;
  const auto run = [&] {
    if (!packed.empty()) inputs[1] = packed[turn].reserve(packed_bytes);
    if (++turn == copies) turn = 0;
    step.run(args);
  };
  run();
  for ([[maybe_unused]] auto iteration : state) run();
  if (c.multiply_adds == 0) return;
  state.counters["of_peak"] = {static_cast<double>(c.multiply_adds) / (peak * pool.threads()),
                               benchmark::Counter::kIsIterationInvariantRate};
}

void register_cases() {
  const double peak = measure_peak_flops(ThreadPool::serial()) / 2;  // In multiply-adds.
  benchmark::AddCustomContext("peak GFLOPS of a core", fmt::format("{:.1f}", 2 * peak / 1e9));
  std::vector<Case> cases;
  add_matmuls(cases);
  add_resnet_layers(cases);
  add_mobile_layers(cases);
  add_small_convolutions(cases);
  for (const Case& c : cases) {
    const char* suffix = c.weights == Weights::cold ? "/cold" : c.weights == Weights::steady ? "/steady" : "";
    auto* registered = benchmark::RegisterBenchmark((c.name + suffix).c_str(), run_case, c, peak);
    registered->UseRealTime()->Unit(benchmark::kMicrosecond)->ArgName("threads")->Arg(1);
    if (available_cpus() > 1) registered->Arg(available_cpus());
  }
}

}  // namespace
}  // namespace runnel

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  runnel::register_cases();
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
