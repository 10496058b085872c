#include <thread>

#include "device/device_testing.h"
#include "runnel/runnel.h"
#include "runnel/runtime/profile.h"
#include "runnel/self_test/checks.h"
#include "support/errors.h"
#include "support/tensor_testing.h"

namespace runnel {
namespace {

// The first run queues each step, the second records them, and later ones replay.
constexpr int runs = 4;

/// A small network with every kind of layer, and a step of Adam.
struct Classifier {
  explicit Classifier(Graph& graph)
      : images(placeholder<float>(graph, "images", {-1, 6, 6, 2})),
        labels(placeholder<int32_t>(graph, "labels", {-1})) {
    const Variable<float> first(graph, random_tensor<float>({3, 3, 2, 4}, 1));
    const Variable<float> second(graph, random_tensor<float>({3, 3, 4, 4}, 2, -0.3, 0.3));
    const Variable<float> bias(graph, random_tensor<float>({4}, 3));
    const Variable<float> weights(graph, random_tensor<float>({36, 3}, 4, -0.3, 0.3));
    auto x = nn::relu(nn::conv2d(images, first, {.strides = {1, 1, 1, 1}, .padding = "SAME"}) + bias);
    x = nn::relu(nn::conv2d(x, second, {.strides = {1, 1, 1, 1}, .padding = "SAME"}));
    x = nn::max_pool(x, {.ksize = {1, 2, 2, 1}, .strides = {1, 2, 2, 1}, .padding = "VALID"});
    logits = matmul(reshape(x, {-1, 36}), weights);
    loss = math::reduce_mean(nn::sparse_softmax_cross_entropy_with_logits(logits, cast<int64_t>(labels)).loss);
    step = train::Adam(0.01).minimize(loss, {first, second, bias, weights});
    initialize = initialize_variables(graph);
  }

  Tensor train(Session& session, int seed, int64_t batch = 5) const {
    return session.run(
        {{images, random_tensor<float>({batch, 6, 6, 2}, seed)}, {labels, random_tensor<int32_t>({batch}, seed, 0, 3)}},
        loss, step);
  }
  Tensor predict(Session& session) const { return session.run({{images, random_tensor<float>({2, 6, 6, 2})}}, logits); }

  Operand<float> images;
  Operand<int32_t> labels;
  Operand<float> logits;
  Operand<float> loss;
  Operation step;
  Operation initialize;
};

using OnDevice = OnBothDevices;
RUN_ON_BOTH_DEVICES(OnDevice);

TEST_P(OnDevice, AProfileHasTheStepsOnTheDevice) {
  Graph graph;
  const Classifier model(graph);
  Session session(graph, options());
  session.run({}, model.initialize);
  const std::array feeds{Feed(model.images, random_tensor<float>({2, 6, 6, 2}))};
  const std::array fetches{model.logits.endpoint()};
  const Tensor expected = session.run(feeds, fetches)[0];
  Profile profile;
  for (int i = 0; i < runs; ++i) {
    expect_near(session.run(feeds, fetches, {}, {.profile = &profile})[0], expected);
    expect_near(session.run(feeds, fetches)[0], expected);
  }
  const auto product = std::ranges::find(profile.steps, "matmul 2x3x36", &Profile::Step::work);
  ASSERT_NE(product, profile.steps.end());
  EXPECT_EQ(product->device, "gpu");
  ASSERT_EQ(product->after.size(), 1);
  EXPECT_TRUE(profile.steps[product->after[0]].work.starts_with("max-pool"));
  EXPECT_EQ(profile.steps.back().work, "transfer");
}

TEST_P(OnDevice, TrainsAndPredictsAsTheCpuDoes) {
  Graph graph;
  const Classifier model(graph);
  Session cpu(graph);
  Session device(graph, options());
  for (int round = 0; round < 2; ++round) {
    cpu.run({}, model.initialize);
    device.run({}, model.initialize);
    for (int i = 0; i < 2 * runs; ++i) {
      const int64_t batch = i == runs ? 40 : 5;  // A larger batch moves the arenas.
      expect_near(model.train(device, i, batch), model.train(cpu, i, batch), Tolerance{1e-4});
      if (i % 3 == 0) expect_near(model.predict(device), model.predict(cpu), Tolerance{1e-3});
    }
  }
}

TEST_P(OnDevice, ModelsTrainAsOnTheCpuInEachPrecision) {
  for (const DeviceCheck& check : program_checks()) EXPECT_NO_THROW(check.run(device())) << check.name;
}

TEST_P(OnDevice, ABadLabelFailsBeforeAnyUpdate) {
  Graph graph;
  const Classifier model(graph);
  Session session(graph, options());
  session.run({}, model.initialize);
  for (int i = 0; i < runs; ++i) model.train(session, i, 2);
  const Tensor before = model.predict(session);
  expect_throws(
      [&] {
        session.run({{model.images, zeros<float>({2, 6, 6, 2})}, {model.labels, tensor<int32_t>({0, 3})}}, model.loss,
                    model.step);
      },
      "label 3 in row 1");
  expect_near(model.predict(session), before, Tolerance{});
}

TEST_P(OnDevice, AReadIsASnapshotThatLaterWritesLeaveAlone) {
  Graph graph;
  const Variable<float> v(graph, {1, 2, 3, 4});
  const auto x = placeholder<float>(graph, "x", {4});
  const auto before = v.read();
  const Operation first = v.assign_add(x);
  const auto between = v.read();
  const Operation second = v.assign(reshape(transpose(reshape(v.read(), {2, 2}), {1, 0}), {4}));
  const auto change = v.read() - before;
  Session session(graph, options());
  for (int i = 0; i < runs; ++i) {
    session.run({}, v.initializer());
    const auto [old, middle, difference] =
        session.run({{x, tensor<float>({10, 20, 30, 40})}}, before, between, change, first, second);
    expect_near(old, tensor<float>({1, 2, 3, 4}));
    expect_near(middle, tensor<float>({11, 22, 33, 44}));
    expect_near(difference, tensor<float>({10, 31, 19, 40}));
  }
}

TEST_P(OnDevice, TheCpuRunsWhatTheDeviceCannot) {
  Graph graph;
  const Variable<float> v(graph, {1, 5, 3});
  const auto x = placeholder<float>(graph, "x", {3});
  const auto old = v.read();
  const auto scaled = old * x;
  const auto largest = gather(scaled, math::arg_max(scaled, 0), 0);
  const Operation update = v.assign(old + largest - scaled);
  const auto result = old * largest;
  Session cpu(graph);
  Session device(graph, options());
  cpu.run({}, v.initializer());
  device.run({}, v.initializer());
  for (int i = 0; i < runs; ++i) {
    const Tensor value = random_tensor<float>({3}, i);
    expect_near(device.run({{x, value}}, result, update), cpu.run({{x, value}}, result, update));
  }
}

TEST_P(OnDevice, ConcurrentUpdatesAllCount) {
  constexpr int updates = 50;
  Graph graph;
  const Variable<float> v(graph, {0, 0});
  const Operation add = v.assign_add({1, 2});
  const auto value = v.read();
  Session session(graph, options());
  session.run({}, v.initializer());
  {
    const auto update = [&] {
      for (int i = 0; i < updates; ++i) session.run({}, add);
    };
    const std::jthread first(update);
    const std::jthread second(update);
    for (int i = 0; i < updates; ++i) {
      const Tensor seen = session.run({}, value);
      EXPECT_EQ(2 * seen.values<float>()[0], seen.values<float>()[1]);
    }
  }
  expect_near(session.run({}, value), tensor<float>({2 * updates, 4 * updates}));
}

TEST_P(OnDevice, LargeAndEmptyArraysPassThrough) {
  Graph graph;
  const auto x = placeholder<float>(graph, "x");
  const auto same = x * 2 - x;
  Session session(graph, options());
  for (const int64_t size : {0, 1, 100001}) {
    for (int i = 0; i < runs; ++i) {
      const Tensor value = random_tensor<float>({size}, i);
      expect_near(session.run({{x, value}}, same), value, Tolerance{});
    }
  }
}

TEST(Transfers, ASteadyTrainingStepMovesOnlyItsFeedsAndItsLoss) {
  Graph graph;
  const Classifier model(graph);
  const auto device = std::make_shared<HostDevice>();
  Session session(graph, {.custom_device = device});
  session.run({}, model.initialize);
  for (int i = 0; i < runs; ++i) model.train(session, i);
  device->transfers = device->immediate_copies = device->waits = device->recordings = device->steps_run = 0;
  model.train(session, 0);
  EXPECT_EQ(device->transfers, 3);
  EXPECT_EQ(device->waits, 1);
  EXPECT_EQ(device->immediate_copies, 0);
  EXPECT_EQ(device->recordings, 0);
  EXPECT_GT(device->steps_run, 10);
}

TEST(Transfers, PlansShareWeightsThatWereUploadedOnce) {
  Graph graph;
  const Variable<float> scale(graph, {1, 2});
  const auto x = placeholder<float>(graph, "x", {-1, 2});
  const auto y = x * scale;
  const auto device = std::make_shared<HostDevice>();
  Session session(graph, {.custom_device = device});
  session.run({}, scale.initializer());
  for (int i = 0; i < 2 * runs; ++i) session.run({{x, zeros<float>({1 + i % 2, 2})}}, y);
  EXPECT_EQ(device->immediate_copies, 1);
}

TEST(Transfers, AVariableWithAWriterOnTheCpuStaysThere) {
  Graph graph;
  const Classifier model(graph);
  const auto device = std::make_shared<HostDevice>();
  device->lacks = [](const Primitive& primitive) {
    const Map* map = std::get_if<Map>(&primitive);
    return std::holds_alternative<Pool>(primitive) || (map && map->shape.size() == 36 * 3);
  };
  Session cpu(graph);
  Session mixed(graph, {.custom_device = device});
  cpu.run({}, model.initialize);
  mixed.run({}, model.initialize);
  for (int i = 0; i < runs; ++i) expect_near(model.train(mixed, i), model.train(cpu, i), Tolerance{1e-4});
  expect_near(model.predict(mixed), model.predict(cpu), Tolerance{1e-3});
  EXPECT_GT(device->steps_run, 0);
}

TEST(Transfers, AFullDeviceIsAnError) {
  Graph graph;
  const Classifier model(graph);
  const auto device = std::make_shared<HostDevice>();
  Session session(graph, {.custom_device = device});
  session.run({}, model.initialize);
  device->capacity = 8;
  expect_throws<ResourceExhausted>([&] { model.predict(session); }, "no room");
  expect_throws<ResourceExhausted>([&] { model.train(session, 1); }, "no room");
  device->capacity = SIZE_MAX;
  EXPECT_GT(model.train(session, 1).item<float>(), 0);
}

}  // namespace
}  // namespace runnel
