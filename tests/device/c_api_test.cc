// These need a GPU, since the C API can be given no other device.

#include <cstdlib>

#include "c_api/client.h"
#include "device/device_testing.h"
#include "tensorflow/c/eager/dlpack.h"

namespace runnel {
namespace {

using testing::ElementsAre;
using testing::EndsWith;

using Handle = std::shared_ptr<TFE_TensorHandle>;

// NOLINTBEGIN(concurrency-mt-unsafe): no other thread reads the environment meanwhile.
class GpuClient : public Client {
 public:
  ~GpuClient() override {
    TFE_DeleteContext(context);
    unsetenv("RUNNEL_DEVICE");
  }

  void SetUp() override {
    if (!open_gpu()) GTEST_SKIP() << "there is no GPU";
    setenv("RUNNEL_DEVICE", "gpu", 1);
    context = TFE_NewContext(nullptr, status);
    x = kept(TFE_NewTensorHandle(float_tensor({2}, {3, 4}).get(), status));
  }

  static Handle kept(TFE_TensorHandle* handle) { return {handle, TFE_DeleteTensorHandle}; }
  Handle negated(const Handle& input, const char* device = "") const {
    const Owned<TFE_Op> op(TFE_NewOp(context, "Neg", status), TFE_DeleteOp);
    TFE_OpSetDevice(op.get(), device, status);
    TFE_OpAddInput(op.get(), input.get(), status);
    TFE_TensorHandle* result = nullptr;
    int count = 1;
    TFE_Execute(op.get(), &result, &count, status);
    return kept(result);
  }
  std::string device_of(const Handle& handle) const { return TFE_TensorHandleDeviceName(handle.get(), status); }
  std::vector<float> values(const Handle& handle) const {
    return floats_in(owned(TFE_TensorHandleResolve(handle.get(), status)));
  }
  int devices_of_session(std::string_view config) const {
    const Owned<TF_SessionOptions> options(TF_NewSessionOptions(), TF_DeleteSessionOptions);
    TF_SetConfig(options.get(), config.data(), config.size(), status);
    TF_Session* session = TF_NewSession(graph, options.get(), status);
    const Owned<TF_DeviceList> devices(TF_SessionListDevices(session, status), TF_DeleteDeviceList);
    TF_DeleteSession(session, status);
    return TF_DeviceListCount(devices.get());
  }

  TFE_Context* context = nullptr;
  Handle x;
};
// NOLINTEND(concurrency-mt-unsafe)

TEST_F(GpuClient, ListsHaveTheGpuUnlessTheConfigRefusesIt) {
  const Owned<TF_DeviceList> devices(TFE_ContextListDevices(context, status), TF_DeleteDeviceList);
  ASSERT_EQ(TF_DeviceListCount(devices.get()), 2);
  EXPECT_STREQ(TF_DeviceListName(devices.get(), 1, status), "/job:localhost/replica:0/task:0/device:GPU:0");
  EXPECT_STREQ(TF_DeviceListType(devices.get(), 1, status), "GPU");
  EXPECT_GT(TF_DeviceListMemoryBytes(devices.get(), 1, status), 1 << 30);
  EXPECT_EQ(devices_of_session(""), 2);
  // device_count { key: "GPU" value: 0 }
  EXPECT_EQ(devices_of_session({"\x0a\x07\x0a\x03GPU\x10\x00", 9}), 1);
}

TEST_F(GpuClient, OpsRunWhereTheyAreAskedTo) {
  const Handle y = negated(x);
  EXPECT_THAT(device_of(y), EndsWith("GPU:0"));
  EXPECT_EQ(TFE_TensorHandleDim(y.get(), 0, status), 2);
  EXPECT_THAT(device_of(negated(y, "/device:CPU:0")), EndsWith("CPU:0"));
  EXPECT_THAT(values(negated(negated(y, "CPU:0"), "GPU:0")), ElementsAre(-3, -4));
  const Owned<TFE_Op> op(TFE_NewOp(context, "Neg", status), TFE_DeleteOp);
  TFE_OpSetDevice(op.get(), "/device:GPU:1", status);
  expect_status(TF_INVALID_ARGUMENT, "there is no device '/device:GPU:1'");
}

TEST_F(GpuClient, HandlesMoveBetweenDevicesAndOutliveTheirContext) {
  const Handle there = kept(TFE_TensorHandleCopyToDevice(x.get(), context, "/device:GPU:0", status));
  const Handle back = kept(TFE_TensorHandleCopyToDevice(negated(there).get(), context, "/device:CPU:0", status));
  const Handle shared = kept(TFE_HandleFromDLPack(TFE_HandleToDLPack(negated(there).get(), status), status, context));
  TFE_DeleteContext(std::exchange(context, nullptr));
  EXPECT_THAT(device_of(there), EndsWith("GPU:0"));
  EXPECT_THAT(device_of(back), EndsWith("CPU:0"));
  EXPECT_THAT(device_of(shared), EndsWith("GPU:0"));
  EXPECT_THAT(values(there), ElementsAre(3, 4));
  EXPECT_THAT(values(back), ElementsAre(-3, -4));
  EXPECT_THAT(values(shared), ElementsAre(-3, -4));
}

}  // namespace
}  // namespace runnel
