#include <array>

#include "c_api/client.h"
#include "tensorflow/c/eager/c_api.h"

namespace runnel {
namespace {

using testing::ElementsAre;

using Handle = std::shared_ptr<TFE_TensorHandle>;

class EagerClient : public Client {
 public:
  ~EagerClient() override { TFE_DeleteContext(context); }

  Handle handle(const std::vector<int64_t>& dims, const std::vector<float>& values) const {
    return {TFE_NewTensorHandle(float_tensor(dims, values).get(), status), TFE_DeleteTensorHandle};
  }
  Owned<TFE_Op> op(const char* name) const { return {TFE_NewOp(context, name, status), TFE_DeleteOp}; }
  Handle execute(const Owned<TFE_Op>& op, const std::vector<Handle>& inputs = {}) const {
    for (const Handle& input : inputs) TFE_OpAddInput(op.get(), input.get(), status);
    TFE_TensorHandle* result = nullptr;
    int count = 1;
    TFE_Execute(op.get(), &result, &count, status);
    return {result, TFE_DeleteTensorHandle};
  }
  std::vector<float> values(const Handle& handle) const {
    EXPECT_STREQ(TF_Message(status), "");
    return floats_in(owned(TFE_TensorHandleResolve(handle.get(), status)));
  }

  TFE_Context* context = TFE_NewContext(nullptr, status);
};

TEST_F(EagerClient, AnOpRunsAtOnceAndAgain) {
  const auto product = op("MatMul");
  TFE_OpSetAttrBool(product.get(), "transpose_b", 1);
  const Handle row = handle({1, 2}, {3, 4});
  const Handle result = execute(product, {row, row});
  EXPECT_THAT(values(result), ElementsAre(25));
  EXPECT_THAT(values(execute(product, {result, result})), ElementsAre(625));
  EXPECT_EQ(TFE_TensorHandleNumDims(result.get(), status), 2);
  EXPECT_EQ(TFE_TensorHandleDim(row.get(), 1, status), 2);
  EXPECT_EQ(TFE_TensorHandleDim(row.get(), 2, status), -1);
  TFE_OpReset(product.get(), "Neg", nullptr, status);
  EXPECT_THAT(values(execute(product, {row})), ElementsAre(-3, -4));
}

TEST_F(EagerClient, AnInputsTypeOverrulesItsAttribute) {
  const auto negate = op("Neg");
  TFE_OpAddInput(negate.get(), handle({}, {2}).get(), status);
  TFE_OpSetAttrType(negate.get(), "T", TF_INT32);
  EXPECT_THAT(values(execute(negate)), ElementsAre(-2));
}

TEST_F(EagerClient, ListsGiveTheirLengths) {
  const Handle x = handle({}, {2});
  const auto both = op("IdentityN");
  TFE_OpAddInputList(both.get(), std::array{x.get(), x.get()}.data(), 2, status);
  EXPECT_EQ(TFE_OpGetInputLength(both.get(), "input", status), 2);
  EXPECT_EQ(TFE_OpGetOutputLength(both.get(), "output", status), 2);
  unsigned char is_list = 0;
  EXPECT_EQ(TFE_OpGetAttrType(both.get(), "T", &is_list, status), TF_ATTR_TYPE);
  EXPECT_TRUE(is_list);
  execute(both);
  expect_status(TF_INVALID_ARGUMENT, "room for 1");
}

TEST_F(EagerClient, LengthsAreKnownBeforeTheInputsAndAfterTheRun) {
  const auto split = op("Split");
  TFE_OpSetAttrInt(split.get(), "num_split", 3);
  EXPECT_EQ(TFE_OpGetOutputLength(split.get(), "output", status), 3);

  const Handle x = handle({}, {2});
  const auto sum = op("AddN");
  for (const int count : {3, 2}) {
    TFE_OpAddInputList(sum.get(), std::vector(count, x.get()).data(), count, status);
    EXPECT_THAT(values(execute(sum)), ElementsAre(2 * count));
    EXPECT_EQ(TFE_OpGetInputLength(sum.get(), "inputs", status), count);
  }
}

TEST_F(EagerClient, AVariableKeepsItsOwnCopy) {
  const auto make = op("VarHandleOp");
  TFE_OpSetAttrType(make.get(), "dtype", TF_FLOAT);
  TFE_OpSetAttrShape(make.get(), "shape", nullptr, 0, status);
  const Handle variable = execute(make);
  const auto start = float_tensor({}, {7});
  execute(op("AssignVariableOp"), {variable, Handle(TFE_NewTensorHandle(start.get(), status), TFE_DeleteTensorHandle)});
  *static_cast<float*>(TF_TensorData(start.get())) = 0;
  const auto read = op("ReadVariableOp");
  TFE_OpSetAttrType(read.get(), "dtype", TF_FLOAT);
  EXPECT_THAT(values(execute(read, {variable})), ElementsAre(7));
}

TEST_F(EagerClient, AnOlderQueuesHandleIsItsTwoNames) {
  const auto make = op("FIFOQueue");
  TFE_OpSetAttrTypeList(make.get(), "component_types", std::array{TF_FLOAT}.data(), 1);
  const Handle queue = execute(make);
  ASSERT_TRUE(queue) << TF_Message(status);
  EXPECT_EQ(TFE_TensorHandleDataType(queue.get()), TF_STRING);
  EXPECT_EQ(TFE_TensorHandleNumElements(queue.get(), status), 2);
}

TEST_F(EagerClient, AFunctionRunsByNameUntilItIsRemoved) {
  TFE_ContextAddFunction(context, cube().get(), status);
  EXPECT_THAT(values(execute(op("cube"), {handle({2}, {2, 3})})), ElementsAre(8, 27));
  const auto call = op("PartitionedCall");
  TFE_OpSetAttrFunctionName(call.get(), "f", "cube", 4);
  TFE_OpSetAttrTypeList(call.get(), "Tout", std::array{TF_FLOAT}.data(), 1);
  EXPECT_THAT(values(execute(call, {handle({}, {4})})), ElementsAre(64));
  TFE_ContextRemoveFunction(context, "cube", status);
  EXPECT_FALSE(TFE_ContextHasFunction(context, "cube"));
  EXPECT_FALSE(op("cube"));
  expect_status(TF_NOT_FOUND, "cube");
  EXPECT_FALSE(execute(call, {handle({}, {4})}));
}

TEST_F(EagerClient, ADatasetIsMadeMappedAndIteratedOpByOp) {
  const auto over_floats = [&](const char* name, const char* types = "output_types") {
    Owned<TFE_Op> made = op(name);
    TFE_OpSetAttrTypeList(made.get(), types, std::array{TF_FLOAT}.data(), 1);
    TFE_OpSetAttrShapeList(made.get(), "output_shapes", std::array<const int64_t*, 1>{}.data(), std::array{0}.data(), 1,
                           status);
    return made;
  };
  const auto slices = over_floats("TensorSliceDataset", "Toutput_types");
  const Handle numbers = handle({2}, {2, 3});
  TFE_OpAddInputList(slices.get(), std::array{numbers.get()}.data(), 1, status);
  TFE_ContextAddFunction(context, cube().get(), status);
  const auto map = over_floats("MapDataset");
  TFE_OpSetAttrFunctionName(map.get(), "f", "cube", 4);
  TFE_OpSetAttrTypeList(map.get(), "Targuments", nullptr, 0);
  const Handle cubes = execute(map, {execute(slices)});
  ASSERT_TRUE(cubes) << TF_Message(status);
  const Handle iterator = execute(over_floats("AnonymousIteratorV3"));
  execute(op("MakeIterator"), {cubes, iterator});
  const auto next = over_floats("IteratorGetNext");
  EXPECT_THAT(values(execute(next, {iterator})), ElementsAre(8));
  EXPECT_THAT(values(execute(next, {iterator})), ElementsAre(27));
  EXPECT_FALSE(execute(next, {iterator}));
  EXPECT_EQ(TF_GetCode(status), TF_OUT_OF_RANGE);
}

TEST_F(EagerClient, PlacementIsLoggedOnlyWhileItIsAskedFor) {
  testing::internal::CaptureStderr();
  TFE_ContextSetLogDevicePlacement(context, 1, status);
  execute(op("Neg"), {handle({}, {1})});
  TFE_ContextSetLogDevicePlacement(context, 0, status);
  execute(op("Square"), {handle({}, {1})});
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "Neg runs on /job:localhost/replica:0/task:0/device:CPU:0\n");
}

TEST_F(EagerClient, TheCpuIsTheOnlyDevice) {
  const Owned<TF_DeviceList> devices(TFE_ContextListDevices(context, status), TF_DeleteDeviceList);
  ASSERT_EQ(TF_DeviceListCount(devices.get()), 1);
  EXPECT_STREQ(TF_DeviceListName(devices.get(), 0, status), TFE_TensorHandleDeviceName(handle({}, {1}).get(), status));
  EXPECT_EQ(TF_DeviceListType(devices.get(), 1, status), nullptr);
  TFE_OpSetDevice(op("Neg").get(), "/device:GPU:0", status);
  expect_status(TF_INVALID_ARGUMENT, "GPU:0");
}

}  // namespace
}  // namespace runnel
