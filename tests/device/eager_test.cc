#include <dlpack/dlpack.h>

#include <thread>

#include "device/device_testing.h"
#include "runnel/graph/custom_op.h"
#include "runnel/runnel.h"
#include "support/errors.h"
#include "support/tensor_testing.h"

namespace runnel {
namespace {

class EagerOnDevice : public OnBothDevices {
 protected:
  Eager eager{{.threads = 2, .custom_device = device()}};
  const Operand<float> x = constant(eager, {{1.F, 2.F, 3.F}, {4.F, 5.F, 6.F}});
};
RUN_ON_BOTH_DEVICES(EagerOnDevice);

TEST_P(EagerOnDevice, ResultsStayThereAndCanBeRead) {
  EXPECT_FALSE(x.is_on_gpu());
  const auto y = reshape(x * x, {3, 2})[Slice{1, 3}];
  EXPECT_TRUE(y.is_on_gpu());
  EXPECT_EQ(y.shape(), Shape({2, 2}));
  expect_near(y, tensor<float>({{9, 16}, {25, 36}}));
  EXPECT_EQ(y.values().data(), y.values().data());
  EXPECT_TRUE(identity(x).is_on_gpu());
}

TEST_P(EagerOnDevice, ShapesFlagsAndTextComeToTheHost) {
  const auto y = x + 1;
  EXPECT_FALSE(shape(y).is_on_gpu());
  EXPECT_FALSE(math::arg_max(y, 1).is_on_gpu());
  expect_near(math::arg_max(y, 1), tensor<int64_t>({2, 2}));
  expect_near(where(y > 6), tensor<int64_t>({{1, 2}}));
  EXPECT_EQ(dtypes::as_string(cast<int32_t>(y)).values()[5], "7");
}

TEST_P(EagerOnDevice, ADeviceScopeKeepsOpsOnTheCpu) {
  const auto y = x + x;
  const DeviceScope on_cpu(eager, "/device:CPU:0");
  EXPECT_FALSE((y * y).is_on_gpu());
  EXPECT_FALSE(TracedFunction([](const Operand<float>& z) { return z * z; })(y).is_on_gpu());
  expect_near(y - x, x.tensor());
  const DeviceScope on_gpu(eager, "/gpu:0");
  EXPECT_TRUE((y * y).is_on_gpu());
}

TEST_P(EagerOnDevice, AnInputMayChangeOnceTheOpHasReturned) {
  std::array<float, 4> memory{};
  const AnyOperand borrowed = eager.constant(Tensor::wrap(std::span(memory), {4}));
  std::vector<AnyOperand> results;
  // Enough to go round the staging memory.
  for (int i = 0; i < 5000; ++i) {
    memory.fill(static_cast<float>(i));
    results.push_back(-borrowed);
  }
  for (int i = 0; i < 5000; ++i) ASSERT_EQ(results[i].tensor().values<float>()[3], -i);
}

TEST_P(EagerOnDevice, AReadOfAVariableIsASnapshot) {
  const Variable<float> v(x);
  const auto before = v.read();
  v.assign_add(x);
  v.scatter_add({1, 1}, x);
  EXPECT_TRUE(before.is_on_gpu());
  expect_near(v.read(), tensor<float>({{2, 4, 6}, {13, 17, 21}}));
  expect_near(before, x.tensor());
  expect_throws([&] { v.scatter_add({0, 2}, x); }, "ResourceScatterAdd: index 2, in row 1, is out of range");
  expect_near(v.gather({0}), tensor<float>({{2, 4, 6}}));
}

TEST_P(EagerOnDevice, EachVariableIsUpdatedAsItself) {
  for (int i = 0; i < 10; ++i) {
    const Variable<float> v(x * i);
    v.assign_add(x);
    expect_near(v.read(), (x * (i + 1)).tensor());
  }
}

TEST_P(EagerOnDevice, ATapeTellsAValueFromItsIdentity) {
  const auto y = x * 1;
  Tape tape;
  tape.watch(y);
  const auto [dy] = tape.gradient(math::reduce_sum(y * stop_gradient(y)), y);
  EXPECT_TRUE(dy.is_on_gpu());
  expect_near(dy, x.tensor());
}

TEST_P(EagerOnDevice, ATracedFunctionSharesVariablesWithEagerOps) {
  const Variable<float> v(x);
  const auto step = TracedFunction([&](const Operand<float>& change) {
    v.assign_add(change);
    return v.read() * 2;
  });
  for (int i = 1; i <= 6; ++i) {
    const auto doubled = step(x + 0);
    EXPECT_TRUE(doubled.is_on_gpu());
    v.assign_add(x);
    expect_near(doubled, (x * (4 * i)).tensor());
  }
}

TEST_P(EagerOnDevice, AUsersKernelMayRunEagerOps) {
  const auto negate = [this](KernelContext& c) { c.set_output(0, (-eager.constant(c.input(0))).tensor()); };
  const std::string name = GetParam() ? "NegatedOnGpu" : "NegatedOnTestDevice";
  register_op(name + "(x: float32) -> (y: float32)", {.shape = [](ShapeContext& c) { c.set_output(0, c.shape(0)); },
                                                      .kernel = [=](const Attrs&) { return negate; }});
  const TracedFunction around([&](const Operand<float>& y) { return apply_op(name, {y * 2}).outputs[0] * 3; });
  expect_near(around(x), (x * -6).tensor());
}

TEST_P(EagerOnDevice, AValueOutlivesItsContextAndServesAnother) {
  Operand<float> kept;
  {
    Eager other({.custom_device = GetParam() ? open_gpu() : std::make_shared<HostDevice>()});
    kept = -constant(other, x.tensor()).as<float>();
  }
  expect_near(x + AnyOperand(eager, kept.device_tensor()), zeros<float>({2, 3}));
}

TEST_P(EagerOnDevice, ThreadsShareIt) {
  const Variable<float> total(x * 0);
  {
    const auto add = [&] {
      for (int i = 0; i < 50; ++i) total.assign_add(x + x - constant(eager, (x * 1).tensor()));
    };
    const std::jthread first(add);
    const std::jthread second(add);
  }
  expect_near(total.read(), (x * 100).tensor());
}

TEST_P(EagerOnDevice, DlpackNamesTheCardAndSharesItsMemory) {
  DLManagedTensor* lent = to_dlpack(x * 2);
  const void* address = lent->dl_tensor.data;
  EXPECT_EQ(lent->dl_tensor.device.device_type, kDLCUDA);
  Eager on_cpu;
  expect_throws([&] { from_dlpack(on_cpu, lent); }, "needs an eager context whose device is 'gpu:0'");
  const AnyOperand back = from_dlpack(eager, lent);
  EXPECT_EQ(back.device_tensor()->address(), address);
  expect_near(back - x, x.tensor());
}

TEST_P(EagerOnDevice, DlpackKeepsMemoryUntilTheWorkOnItIsDone) {
  AnyOperand doubled;
  {
    const Device::Memory memory = device()->allocate(x.tensor().byte_size());
    device()->copy_now(memory.get(), x.tensor().data(), x.tensor().byte_size());
    std::function<void()> spoil = [&] {
      device()->copy_now(memory.get(), zeros<float>({6}).data(), 6 * sizeof(float));
    };
    int64_t size = 6;
    DLManagedTensor foreign{
        {memory.get(), {kDLCUDA, 0}, 1, {kDLFloat, 32, 1}, &size}, &spoil, [](DLManagedTensor* self) {
          std::exchange(*static_cast<std::function<void()>*>(self->manager_ctx), nullptr)();
        }};
    doubled = from_dlpack(eager, &foreign) * 2;
    EXPECT_EQ(spoil, nullptr);
  }
  expect_near(doubled, tensor<float>({2, 4, 6, 8, 10, 12}));
}

TEST(EagerPlacement, ATrainingStepWaitsForNothingAndFetchesNothing) {
  const auto device = std::make_shared<HostDevice>();
  Eager eager({.custom_device = device});
  const Variable<float> weights(eager, random_tensor<float>({4, 3}));
  const train::Adam adam(0.1);
  const auto step = [&] {
    Tape tape;
    const auto y = matmul(constant(eager, random_tensor<float>({5, 4})), weights);
    adam.minimize(tape, math::reduce_mean(math::square(nn::relu(y) - 1)), {weights});
  };
  step();
  step();
  device->waits = device->immediate_copies = 0;
  step();
  EXPECT_EQ(device->waits, 0);
  EXPECT_EQ(device->immediate_copies, 0);
}

TEST(EagerPlacement, ARateThatAnOpChecksIsNotCompiledInAtEveryStep) {
  const auto device = std::make_shared<HostDevice>();
  int prepared = 0;
  device->lacks = [&](const Primitive& /*primitive*/) { return ++prepared < 0; };
  Eager eager({.threads = 1, .custom_device = device});
  const Variable<float> v(eager, {0, 0});
  const Variable<float> sums(eager, {1, 1});
  const AnyOperand zero = constant(eager, 0.F);
  for (int step = 1; step <= 100; ++step) {
    apply_op("ResourceApplyProximalAdagrad",
             {v.handle(), sums.handle(), constant(eager, 1.F / static_cast<float>(step)), zero, zero,
              constant(eager, {1.F, 1.F})});
  }
  EXPECT_LT(prepared, 20);
  expect_near(sums.read(), tensor<float>({101, 101}));
}

TEST(EagerPlacement, PlansDoNotKeepVariablesAlive) {
  Eager eager({.custom_device = std::make_shared<HostDevice>()});
  std::weak_ptr<Object> state;
  {
    const Variable<float> v(eager, {1, 2});
    v.assign_add(v.read());
    state = v.handle().tensor().item<Resource>().object;
  }
  EXPECT_TRUE(state.expired());
}

TEST(DeviceMemory, BlocksAreReusedAndGivenUpWhenTheDeviceIsFull) {
  const auto device = std::make_shared<HostDevice>();
  device->capacity = 100'000;
  const void* first = device->borrow(60'000).get();
  EXPECT_EQ(device->borrow(59'000).get(), first);
  const Device::Memory held = device->allocate(80'000);
  expect_throws<ResourceExhausted>([&] { device->borrow(60'000); }, "no room");
}

TEST(DeviceMemory, SpareBlocksGoWithTheirContextOrWhenAnotherDeviceIsFull) {
  const auto device = std::make_shared<HostDevice>();
  const void* spare = device->borrow(1000).get();
  const auto full = std::make_shared<HostDevice>();
  full->capacity = 0;
  expect_throws<ResourceExhausted>([&] { full->allocate(1); }, "no room");
  EXPECT_FALSE(device->holds(spare));
  std::optional<Eager> eager(std::in_place, EagerOptions{.custom_device = device});
  spare = (-constant(*eager, {1.F, 2.F})).device_tensor()->address();
  EXPECT_TRUE(device->holds(spare));
  eager.reset();
  EXPECT_FALSE(device->holds(spare));
}

TEST(EagerPlacement, ManyVariablesArePlannedOnce) {
  const auto device = std::make_shared<HostDevice>();
  int prepared = 0;
  device->lacks = [&](const Primitive& /*primitive*/) { return ++prepared < 0; };
  Eager eager({.threads = 1, .custom_device = device});
  const auto one = constant(eager, {1.F, 1.F});
  std::vector<Variable<float>> variables;
  variables.reserve(600);
  while (variables.size() < 600) variables.emplace_back(one);
  for (int pass = 0; pass < 2; ++pass) {
    prepared = 0;
    for (const Variable<float>& v : variables) v.assign_add(one);
  }
  EXPECT_EQ(prepared, 0);
  expect_near(variables[7].read(), tensor<float>({3, 3}));
}

}  // namespace
}  // namespace runnel
