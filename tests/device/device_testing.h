#pragma once

#include <gtest/gtest.h>

#include <memory>

#include "runnel/runtime/device_context.h"
#include "support/host_device.h"

namespace runnel {

/// Null if there is none.
inline std::shared_ptr<Device> open_gpu(bool allow_tf32 = false) {
  try {
    return open_device("gpu", allow_tf32);
  } catch (const Unavailable&) {
    return nullptr;
  }
}

/// That of tests/emulator, which runs the generated kernels but has neither cuBLASLt nor cuDNN.
inline bool is_emulated(const Device& gpu) { return gpu.info().model == "Emulated GPU"; }

/// Runs on the test device, and on a GPU if there is one.
class OnBothDevices : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    if (!device_) GTEST_SKIP() << "there is no GPU";
  }
  const std::shared_ptr<Device>& device() const { return device_; }
  SessionOptions options() const { return {.threads = 2, .custom_device = device_}; }

 private:
  std::shared_ptr<Device> device_ = GetParam() ? open_gpu() : std::make_shared<HostDevice>();
};

#define RUN_ON_BOTH_DEVICES(suite)                          \
  INSTANTIATE_TEST_SUITE_P(Devices, suite, testing::Bool(), \
                           [](const auto& info) { return info.param ? "Gpu" : "Test"; })

}  // namespace runnel
