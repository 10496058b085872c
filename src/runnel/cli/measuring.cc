#include "runnel/cli/measuring.h"

#include <algorithm>
#include <random>

#include "runnel/cli/convert.h"
#include "runnel/cli/inputs.h"

namespace runnel::cli {
namespace {

/// Floats are uniform in [0, 1). Integers are 1, which is a valid index or length and is not padding.
Tensor make_up(const ModelTensor& input, const BenchArguments& arguments) {
  if (!input.shape.has_rank()) {
    throw InvalidArgument("the model does not say what shape input '{0}' has. Give one with --input {0}=FILE.",
                          input.key);
  }
  Dims dims = input.shape.dims();
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (dims[axis] == unknown) dims[axis] = axis == 0 ? arguments.batch : arguments.size;
  }
  if (!(floats | integers | DType::boolean).contains(input.dtype)) return Tensor::zeros(input.dtype, dims);
  Tensor values(DType::float32, dims);
  std::minstd_rand engine;
  std::uniform_real_distribution<float> uniform;
  std::ranges::generate(values.values<float>(), [&] { return floats.contains(input.dtype) ? uniform(engine) : 1; });
  return input.dtype == DType::float32 ? values : convert_numbers(values, input.dtype);
}

}  // namespace

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

std::string duration_text(double seconds) {
  if (seconds < 1e-3) return fmt::format("{:.2f} us", seconds * 1e6);
  return seconds < 1 ? fmt::format("{:.2f} ms", seconds * 1e3) : fmt::format("{:.2f} s", seconds);
}

std::vector<ModelInput> sample_inputs(const ModelSignature& signature, const BenchArguments& arguments) {
  std::vector<ModelInput> inputs = read_inputs(signature, arguments.inputs, false);
  for (const ModelTensor& input : signature.inputs) {
    if (std::ranges::count(inputs, input.key, &ModelInput::key) == 0) {
      inputs.push_back({input.key, make_up(input, arguments)});
    }
  }
  print_row("signature", signature.key);
  for (const ModelInput& input : inputs) {
    print_row("input", to_string(ModelTensor{std::string(input.key), "", input.value.dtype(), input.value.shape()}));
  }
  return inputs;
}

std::vector<double> time_calls(FunctionRef<void()> call, double seconds) {
  constexpr size_t min_calls = 5;
  constexpr size_t max_calls = 1'000'000;
  std::vector<double> times;
  const Clock::time_point start = Clock::now();
  while (times.size() < min_calls || (times.size() < max_calls && seconds_since(start) < seconds)) {
    const Clock::time_point before = Clock::now();
    call();
    times.push_back(seconds_since(before));
  }
  std::ranges::sort(times);
  return times;
}

void print_row(std::string_view label, std::string_view value) { fmt::print("{:<14}{}\n", label, value); }

}  // namespace runnel::cli
