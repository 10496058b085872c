#include "compute/product_testing.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <random>

#include "runnel/base/memory.h"
#include "runnel/compute/instruction_set.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

DType real_type(DType dtype) {
  if (dtype == DType::complex64) return DType::float32;
  return dtype == DType::complex128 ? DType::float64 : dtype;
}

/// An array of exactly the right size, so that a sanitizer sees any access outside it.
std::vector<std::byte> encode(const Values& values, DType dtype) {
  std::vector<std::byte> bytes(values.size() * size_of(real_type(dtype)));
  dispatch<Reals>(real_type(dtype), [&]<class T>() {
    T* to = reinterpret_cast<T*>(bytes.data());
    for (const double value : values) {
      if constexpr (std::is_integral_v<T>) {
        *to++ = static_cast<T>(static_cast<int64_t>(value));
      } else {
        *to++ = static_cast<T>(static_cast<Widened<T>>(value));
      }
    }
  });
  return bytes;
}

Values decode(const std::vector<std::byte>& bytes, DType dtype) {
  Values values(bytes.size() / size_of(real_type(dtype)));
  dispatch<Reals>(real_type(dtype), [&]<class T>() {
    const T* from = reinterpret_cast<const T*>(bytes.data());
    for (double& value : values) value = static_cast<double>(*from++);
  });
  return values;
}

void expect_values(const Values& actual, const Values& expected, double tolerance) {
  for (size_t i = 0; i < expected.size(); ++i) {
    const double a = actual[i];
    const double e = expected[i];
    if (a == e || std::abs(a - e) <= tolerance || (std::isnan(a) && std::isnan(e))) continue;
    FAIL() << "element " << i << " of " << expected.size() << " is " << a << ", not " << e;
  }
}

}  // namespace

Values coarse_values(int64_t count, unsigned seed, DType dtype) {
  std::minstd_rand random(seed);
  Values values(count);
  for (double& value : values) {
    value = integers.contains(dtype) ? static_cast<double>(random() % 6) : static_cast<double>(random() % 17) / 8 - 1;
  }
  return values;
}

Values fine_values(int64_t count, unsigned seed) {
  std::mt19937 random(seed);
  std::uniform_real_distribution<float> uniform(-1, 1);
  Values values(count);
  for (double& value : values) value = uniform(random);
  return values;
}

void apply_epilogue(const Epilogue& epilogue, int64_t columns, std::vector<Values>& inputs, Values& sums) {
  const auto combine = [&](bool used, size_t size, double (*with)(double, double)) {
    if (!used) return;
    const Values& array = inputs.emplace_back(coarse_values(static_cast<int64_t>(size), 10 + inputs.size()));
    for (size_t i = 0; i < sums.size(); ++i) sums[i] = with(sums[i], array[i % size]);
  };
  combine(epilogue.scale, columns, [](double sum, double scale) { return sum * scale; });
  combine(epilogue.bias, columns, [](double sum, double bias) { return sum + bias; });
  combine(epilogue.residual, sums.size(), [](double sum, double residual) { return sum + residual; });
  for (double& sum : sums) {
    if (epilogue.activation != Epilogue::Activation::none && sum < 0) sum = 0;
    if (epilogue.activation == Epilogue::Activation::relu6 && sum > 6) sum = 6;
  }
  combine(epilogue.gate, sums.size(), [](double sum, double gate) { return gate > 0 ? sum : 0; });
}

Values run_step(const Primitive& primitive, DType dtype, const std::vector<Values>& inputs, size_t output_count,
                const StepOptions& options) {
  ThreadPool pool(options.threads);
  const Step step = prepare_primitive(primitive, options);
  EXPECT_TRUE(options.steady_weights || !step.packing);
  std::vector<std::vector<std::byte>> arrays;
  std::vector<const void*> pointers;
  for (const Values& input : inputs) pointers.push_back(arrays.emplace_back(encode(input, dtype)).data());
  ScratchBuffer packed;
  if (step.packing) {
    step.packing->pack(pointers[1], packed.reserve(step.packing->bytes), pool);
    if (step.packing->needs_original) pointers.push_back(pointers[1]);
    pointers[1] = packed.reserve(step.packing->bytes);
  }
  // All ones is NaN in every float type, so whatever the step fails to write shows.
  std::vector<std::byte> output(output_count * size_of(real_type(dtype)), std::byte{0xff});
  ScratchBuffer scratch;
  std::memset(scratch.reserve(step.scratch_bytes + 1), 0xff, step.scratch_bytes);
  void* const outputs[] = {output.data()};
  step.run({.inputs = pointers, .outputs = outputs, .scratch = scratch.reserve(step.scratch_bytes), .pool = pool});
  return decode(output, dtype);
}

void expect_step(const Primitive& primitive, DType dtype, const std::vector<Values>& inputs, const Values& expected,
                 double tolerance) {
  const Values rounded = decode(encode(expected, dtype), dtype);
  for (const InstructionSet& set : available_instruction_sets()) {
    const ForceInstructionSet force(set);
    for (const StepOptions options : {StepOptions{}, StepOptions{.threads = 3, .steady_weights = true}}) {
      SCOPED_TRACE(fmt::format("{} on {} with {} threads", dtype, set.name, options.threads));
      expect_values(run_step(primitive, dtype, inputs, expected.size(), options), rounded, tolerance);
    }
  }
}

WindowAxis sliding(int64_t input, int64_t size, int64_t stride, int64_t before, int64_t after, int64_t dilation) {
  const int64_t output = std::max<int64_t>(input + before + after - (size - 1) * dilation - 1 + stride, 0) / stride;
  return {.input = input, .output = output, .size = size, .stride = stride, .dilation = dilation, .pad_before = before};
}

std::vector<Meeting> meetings(int64_t batch, const Window& window) {
  std::vector<Meeting> found;
  for (int64_t image = 0; image < batch; ++image) found.push_back({image, image, 0});
  for (const WindowAxis& axis : window) {
    std::vector<Meeting> longer;
    for (const Meeting& m : found) {
      for (int64_t output = 0; output < axis.output; ++output) {
        for (int64_t tap = 0; tap < axis.size; ++tap) {
          const int64_t input = output * axis.stride + tap * axis.dilation - axis.pad_before;
          if (input < 0 || input >= axis.input) continue;
          longer.push_back({m.input * axis.input + input, m.output * axis.output + output, m.tap * axis.size + tap});
        }
      }
    }
    found = std::move(longer);
  }
  return found;
}

}  // namespace runnel
