// These need a GPU, all but those of the errors.

#include "device/device_testing.h"
#include "runnel/runtime/device_context.h"
#include "support/errors.h"
#include "support/tensor_testing.h"

namespace runnel {
namespace {

class Gpu : public testing::Test {
 protected:
  void SetUp() override {
    if (!gpu_) GTEST_SKIP() << "there is no GPU";
  }

  static void expect_cases(const std::vector<PrimitiveCase>& cases, Device& device, const StepOptions& options = {}) {
    for (const PrimitiveCase& sample : cases) {
      const std::optional<Step> step = device.prepare(sample.primitive, options);
      EXPECT_TRUE(step) << sample.name;
      if (step) expect_same_as_cpu(sample, *step, device);
    }
  }

  Device& gpu() const { return *gpu_; }

 private:
  std::shared_ptr<Device> gpu_ = open_gpu();
};

TEST_F(Gpu, MapsMatchTheCpu) { expect_cases(map_cases(), gpu()); }
TEST_F(Gpu, ReductionsMatchTheCpu) { expect_cases(reduction_cases(), gpu()); }
TEST_F(Gpu, CopiesMatchTheCpu) { expect_cases(moving_cases(), gpu()); }
TEST_F(Gpu, PoolingMatchesTheCpu) { expect_cases(pool_cases(), gpu()); }
TEST_F(Gpu, SoftmaxMatchesTheCpu) { expect_cases(softmax_cases(), gpu()); }
TEST_F(Gpu, ProductsMatchTheCpu) { expect_cases(matmul_cases(), gpu()); }

TEST_F(Gpu, ConvolutionsMatchTheCpu) {
  expect_cases(conv_cases(), gpu());
  expect_cases(conv_cases(), gpu(), {.steady_weights = true});
}

TEST_F(Gpu, Tf32IsExactOnSmallWholeNumbers) {
  const std::shared_ptr<Device> loose = open_gpu(true);
  expect_cases(matmul_cases(), *loose);
  expect_cases(conv_cases(), *loose);
}

TEST_F(Gpu, Float32KeepsAllItsBits) {
  std::vector<PrimitiveCase> cases = matmul_cases();
  std::ranges::copy(conv_cases(), std::back_inserter(cases));
  std::erase_if(cases, [](const PrimitiveCase& sample) { return sample.outputs[0].dtype() != DType::float32; });
  for (PrimitiveCase& sample : cases) {
    // TF32 would drop the last bit, and float32 still sums exactly.
    for (float& value : sample.inputs[0].values<float>()) value = value == 2 ? 2049 : value;
  }
  expect_cases(cases, gpu());
}

TEST_F(Gpu, LeavesComplexArithmeticToTheCpu) { EXPECT_FALSE(gpu().prepare(MatMul{DType::complex64, 2, 2, 2}, {})); }

TEST_F(Gpu, SaysWhenItsMemoryRunsOutAndGoesOnWorking) {
  expect_throws<ResourceExhausted>([&] { gpu().allocate(size_t{1} << 45); }, "no memory left");
  expect_cases(moving_cases(), gpu());
}

TEST_F(Gpu, RefusesACardThatIsNotThere) {
  expect_throws<Unavailable>([] { open_device("gpu:999", false); }, "there is no device 'gpu:999'");
}

TEST(OpenDevice, RefusesUnknownNames) {
  for (const char* name : {"", "tpu", "gpu:", "gpu:-1", "gpu:1x", "gpu:99999999999"}) {
    expect_throws([&] { open_device(name, false); }, "Use 'cpu', 'gpu' or 'gpu:N'");
  }
  EXPECT_EQ(open_device("cpu", false), nullptr);
}

TEST(OpenDevice, SaysWhatIsMissing) {
  if (open_gpu()) GTEST_SKIP() << "nothing is missing";
#ifdef RUNNEL_HAS_CUDA
  expect_throws<Unavailable>([] { open_device("gpu", false); }, "there is no ");
#else
  expect_throws<Unavailable>([] { open_device("gpu", false); }, "librunnel_cuda.so, which is missing");
#endif
}

}  // namespace
}  // namespace runnel
