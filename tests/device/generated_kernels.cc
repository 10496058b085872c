// Tests of the CUDA module's insides, which are built only with it. Compiling needs no GPU.

#include <cmath>

#include "device/device_testing.h"
#include "runnel/base/file.h"
#include "runnel/cuda/depthwise.h"
#include "runnel/cuda/generated.h"
#include "runnel/cuda/tiled_product.h"
#include "runnel/cuda/winograd.h"
#include "runnel/self_test/checks.h"
#include "support/errors.h"
#include "support/tensor_testing.h"

namespace runnel::cuda {
namespace {

constexpr Queue card{.architecture = 90, .multiprocessors = 132};

template <class Work>
bool compiles(const Work& work) {
  if constexpr (std::is_same_v<Work, Conv>) {
    if (generate_depthwise(work, card)) return true;
  }
  if constexpr (requires { as_tiled(work); }) {
    const std::optional<TiledProduct> product = as_tiled(work);
    return product && generate(*product, choose_tiling(*product, card), card).run;
  } else if constexpr (requires { generate(work, card); }) {
    return generate(work, card).run != nullptr;
  } else {
    return false;
  }
}

int count_compiled(const std::vector<PrimitiveCase>& cases) {
  int count = 0;
  for (const PrimitiveCase& sample : cases) {
    SCOPED_TRACE(sample.name);
    count += std::visit([](const auto& work) { return compiles(work); }, sample.primitive) ? 1 : 0;
  }
  return count;
}

TEST(GeneratedKernels, AllCompile) {
  for (const auto& cases :
       {map_cases(), reduction_cases(), moving_cases(), row_cases(), random_cases(), pool_cases(), softmax_cases()}) {
    EXPECT_EQ(count_compiled(cases), cases.size());
  }
  EXPECT_TRUE(generate_transfer(1001, card).run);
}

TEST(GeneratedKernels, CompileForTheOldestAndNewestCards) {
  for (const int architecture : {75, 121}) {
    const Queue other{.architecture = architecture, .multiprocessors = 20};
    EXPECT_TRUE(generate(std::get<Map>(reduction_cases()[7].primitive), other).run);
    const TiledProduct product = as_tiled(std::get<MatMul>(matmul_cases()[1].primitive)).value_or(TiledProduct());
    EXPECT_TRUE(generate(product, choose_tiling(product, other), other).run);
  }
}

TEST(GeneratedKernels, CoverFloat32Products) {
  EXPECT_EQ(count_compiled(matmul_cases()), 7);
  EXPECT_EQ(count_compiled(conv_cases()), 16);
}

/// The step is not on the device's own stream.
void expect_runs_right(const PrimitiveCase& sample, const Step& step, Device& gpu) {
  Step waiting = step;
  waiting.run = [&](const StepArgs& args) {
    step.run(args);
    check(cudaDeviceSynchronize(), "finish");
  };
  EXPECT_NO_THROW(compare_with_cpu(sample, waiting, gpu)) << sample.name;
}

/// The card that is there, or else one to compile for.
Queue queue_for(const Device* gpu) {
  cudaDeviceProp properties{};
  if (!gpu || cudaGetDeviceProperties(&properties, 0) != cudaSuccess) return card;
  return {10 * properties.major + properties.minor, properties.multiProcessorCount};
}

TEST(GeneratedKernels, WinogradMatchesTheCpuAndKeepsInfinitiesInTheirWindows) {
  const std::shared_ptr<Device> gpu = open_gpu();
  for (const PrimitiveCase& sample : winograd_cases()) {
    const std::optional<Step> step =
        generate_winograd(std::get<Conv>(sample.primitive), HUGE_VAL, queue_for(gpu.get()));
    EXPECT_TRUE(step);
    if (gpu && step) expect_runs_right(sample, *step, *gpu);
  }
}

TEST(GeneratedKernels, EveryTilingGivesTheSameProduct) {
  const std::shared_ptr<Device> gpu = open_gpu();
  if (!gpu) GTEST_SKIP() << "there is no GPU";
  const std::vector<PrimitiveCase> cases = matmul_cases();
  for (Tiling tiling : known_tilings()) {
    for (const PrimitiveCase& sample : std::span(cases).subspan(1, 2)) {
      tiling.parts = 4 - tiling.parts;
      expect_runs_right(
          sample,
          generate(as_tiled(std::get<MatMul>(sample.primitive)).value_or(TiledProduct()), tiling, queue_for(gpu.get())),
          *gpu);
    }
  }
}

TEST(GeneratedKernels, AnErrorCarriesTheCompilersMessage) {
  expect_throws<Internal>([] { compile("int broken = missing;", 90); }, "\"missing\" is undefined");
}

TEST(GeneratedKernels, ADamagedCacheFileIsReplaced) {
  const std::string source = "extern \"C\" __global__ void run(int* out) { *out = 7; }";
  const std::string code = compile(source, 90);
  const std::string path = cache_path(source, 90);
  if (path.empty() || !file_exists(path)) GTEST_SKIP() << "there is no folder for the cache";
  const std::string whole = read_file(path);
  write_file(path, {std::string_view(whole).substr(0, whole.size() / 2)});
  EXPECT_EQ(compile(source, 90), code);
  EXPECT_EQ(read_file(path), whole);
}

}  // namespace
}  // namespace runnel::cuda
