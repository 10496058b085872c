// These need a GPU, all but those of the errors.

#include "device/device_testing.h"
#include "runnel/self_test/checks.h"
#include "support/errors.h"
#include "support/tensor_testing.h"

namespace runnel {
namespace {

class Gpu : public testing::Test {
 protected:
  void SetUp() override {
    if (!gpu_) GTEST_SKIP() << "there is no GPU";
  }

  const std::shared_ptr<Device>& gpu() const { return gpu_; }

 private:
  std::shared_ptr<Device> gpu_ = open_gpu();
};

void expect_passes(const DeviceCheck& check, const std::shared_ptr<Device>& gpu) {
  const bool may_need_library = check.group == "products" || check.group == "convolutions" ||
                                check.group == "full float32" || check.group == "TF32";
  EXPECT_NO_THROW(EXPECT_TRUE(check.run(gpu) || (may_need_library && is_emulated(*gpu))) << check.name) << check.name;
}

TEST_F(Gpu, PrimitivesMatchTheCpu) {
  for (const DeviceCheck& check : primitive_checks()) expect_passes(check, gpu());
}

TEST_F(Gpu, Tf32IsExactOnSmallWholeNumbers) {
  const std::shared_ptr<Device> loose = open_gpu(true);
  for (const DeviceCheck& check : tf32_checks()) expect_passes(check, loose);
}

TEST_F(Gpu, LeavesComplexArithmeticToTheCpu) { EXPECT_FALSE(gpu()->prepare(MatMul{DType::complex64, 2, 2, 2}, {})); }

TEST_F(Gpu, SaysWhenItsMemoryRunsOutAndGoesOnWorking) {
  expect_throws<ResourceExhausted>([&] { gpu()->allocate(size_t{1} << 45); }, "no memory left");
  expect_passes(primitive_checks()[0], gpu());
}

TEST_F(Gpu, RefusesACardThatIsNotThere) {
  expect_throws<Unavailable>([] { open_device("gpu:999", false); }, "there is no device 'gpu:999'");
}

TEST(SelfTest, NoticesAWrongAnswer) {
  const auto device = std::make_shared<HostDevice>();
  const PrimitiveCase sample = softmax_cases()[0];
  Softmax other = std::get<Softmax>(sample.primitive);
  compare_with_cpu(sample, device->prepare(other, {}).value_or(Step()), *device);
  --other.rows;
  expect_throws<Internal>([&] { compare_with_cpu(sample, device->prepare(other, {}).value_or(Step()), *device); },
                          "10 of 370 elements differ");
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
