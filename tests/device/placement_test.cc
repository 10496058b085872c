// What runs where, and how often the two sides have to meet.

#include <gmock/gmock.h>

#include "device/device_testing.h"
#include "estimator/line_fitting.h"
#include "runnel/runnel.h"
#include "support/errors.h"
#include "support/tensor_testing.h"
#include "support/test_files.h"

namespace runnel {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

class Placement : public testing::Test {
 protected:
  SessionOptions options(DType precision = DType::float32) const {
    return {.threads = 1, .precision = precision, .log_placement = true, .custom_device = device};
  }

  /// Leaves the device's counts at those of the last run.
  void run_until_steady(FunctionRef<void()> run) const {
    for (int i = 0; i < 5; ++i) {
      device->transfers = device->immediate_copies = device->waits = device->recordings = device->steps_run = 0;
      run();
    }
  }

  const std::shared_ptr<HostDevice> device = std::make_shared<HostDevice>();
  learn::CapturedLog log;
  Graph graph;
  const Operand<float> x = placeholder<float>(graph, "x", {4, 8});
  const Tensor value = random_tensor<float>({4, 8});
};

TEST_F(Placement, NodesThatAskForTheCpuStayThereAndSoDoTheirFunctions) {
  const auto first = math::exp(x);
  std::optional<DeviceScope> on_cpu(std::in_place, graph, "/job:localhost/device:CPU:0");
  const auto second = call_function(graph, "f", [](const Operand<float>& y) { return math::sqrt(y); }, first * first);
  on_cpu.reset();
  const DeviceScope on_gpu(graph, "/device:GPU:3");
  const auto third = math::log(second);
  expect_near(Session(graph, options()).run({{x, value}}, third), value);
  for (const char* line :
       {"gpu:0 map[^\n]*\\(Exp\\)", "cpu map[^\n]*\\(Mul\\)", "cpu map[^\n]*\\(Sqrt\\)", "gpu:0 map[^\n]*\\(Log\\)"}) {
    EXPECT_THAT(log.text, ContainsRegex(line));
  }
  expect_near(Session(graph).run({{x, value}}, third), value);
}

TEST_F(Placement, AModelWithEmbeddingsDropoutAndALoopTrainsInOneStage) {
  VariableStore store(graph, {.seed = 1});
  const auto tokens = placeholder<int32_t>(graph, "tokens", {4, 5});
  const Variable<float> table(graph, random_tensor<float>({100, 512}));
  const Variable<float> weights(graph, random_tensor<float>({8, 8}));
  const auto words = math::reduce_mean(reshape(nn::dropout(table.gather(tokens), 0.25), {4, 5, 8, 64}), 3);
  const auto [count, state] = while_loop(
      std::tuple{constant(graph, 0), x}, [](auto step, auto) { return step < 5; },
      [&](auto step, auto last) {
        return std::tuple{step + 1, math::tanh(matmul(last, weights) + gather(words, step, 1))};
      });
  const auto loss = math::reduce_mean(math::square(state - one_hot(math::arg_max(x, 1), 8, 1.F, 0.F)));
  const Operation step = train::SGD(0.1).minimize(loss, {table, weights});
  Session cpu(graph);
  Session session(graph, options());
  for (Session* each : {&cpu, &session}) each->run({}, initialize_variables(graph));
  log.text.clear();
  const Tensor ids = random_tensor<int32_t>({4, 5}, 1, 0, 10);
  run_until_steady([&] {
    expect_near(session.run({{x, value}, {tokens, ids}}, loss, step), cpu.run({{x, value}, {tokens, ids}}, loss, step));
  });
  EXPECT_EQ(device->waits, 1) << log.text;
  EXPECT_EQ(device->immediate_copies, 0);
  for (const char* kind : {"gpu:0 gather", "gpu:0 random", "gpu:0 scatter"}) EXPECT_THAT(log.text, HasSubstr(kind));
}

TEST_F(Placement, ATableThatOnlyTheCpuCanUpdateIsReadThere) {
  const auto tokens = placeholder<int32_t>(graph, "tokens", {4});
  const Variable<float> table(graph, random_tensor<float>({100, 8}));
  const Operation step = train::AdaGrad(0.1).minimize(math::reduce_sum(table.gather(tokens) * x), {table});
  Session session(graph, options());
  session.run({}, initialize_variables(graph));
  log.text.clear();
  run_until_steady([&] { session.run({{x, value}, {tokens, tensor<int32_t>({1, 2, 2, 7})}}, step); });
  EXPECT_EQ(device->immediate_copies, 0);
  EXPECT_THAT(log.text, Not(HasSubstr("upload [100, 8]")));
}

TEST_F(Placement, ALoopThatDataEndsKeepsItsStateAndItsWeightsOnTheDevice) {
  const Variable<float> weights(graph, random_tensor<float>({8, 8}, 1, 0.2, 0.3));
  const auto [grown] = while_loop(
      std::tuple{math::abs(x)}, [](auto y) { return math::reduce_sum(y) < 1e6F; },
      [&](auto y) { return std::tuple{matmul(y, weights)}; });
  Session cpu(graph);
  Session session(graph, options());
  for (Session* each : {&cpu, &session}) each->run({}, initialize_variables(graph));
  run_until_steady([&] { expect_near(session.run({{x, value}}, grown), cpu.run({{x, value}}, grown)); });
  // The result is fetched once. A pass brings back only the flag that says whether to go on.
  EXPECT_LE(device->immediate_copies, 1);
  EXPECT_LE(device->transfers, 20) << log.text;
  EXPECT_EQ(device->recordings, 0);
}

TEST_F(Placement, InferenceBetweenStepsReadsTheWeightsWhereTheyAre) {
  const Variable<float> weights(graph, random_tensor<float>({8, 8}));
  const auto y = matmul(x, weights);
  const Operation step = train::SGD(0.1).minimize(math::reduce_mean(y * y), {weights});
  Session cpu(graph);
  Session session(graph, options());
  for (Session* each : {&cpu, &session}) each->run({}, initialize_variables(graph));
  run_until_steady([&] {
    expect_near(session.run({{x, value}}, y), cpu.run({{x, value}}, y));
    for (Session* each : {&cpu, &session}) each->run({{x, value}}, step);
  });
  EXPECT_EQ(device->immediate_copies, 0);
}

TEST_F(Placement, TheLogSaysWhenChangingShapesRunOnTheCpu) {
  const auto any = placeholder<float>(graph, "any", {-1});
  const auto doubled = any + any;
  Session session(graph, options());
  for (int64_t size = 2; size < 20; ++size) session.run({{any, zeros<float>({size})}}, doubled);
  EXPECT_THAT(log.text, HasSubstr("cpu unspecialised [] node 'AddV2'"));
}

TEST_F(Placement, ALongStageKeepsItsOrder) {
  AnyOperand a = x;
  AnyOperand b = x;
  for (int i = 0; i < 300; ++i) b = nn::softmax(std::exchange(a, nn::softmax(b * 3)) * 3);
  Session session(graph, options());
  const Tensor expected = Session(graph).run({{x, value}}, a + b);
  const AnyOperand sum = a + b;
  run_until_steady([&] { expect_near(session.run({{x, value}}, sum), expected); });
  EXPECT_GT(device->steps_run, 600);
}

TEST_F(Placement, MixedPrecisionNarrowsOnlyTheProducts) {
  const Variable<float> weights(graph, Tensor(random_tensor<float>({8, 8})));
  const auto y = matmul(nn::relu(matmul(x, weights) + 1), weights);
  std::vector<DType> products;
  device->lacks = [&](const Primitive& primitive) {
    if (const MatMul* product = std::get_if<MatMul>(&primitive)) products.push_back(product->dtype);
    return false;
  };
  Session cpu(graph, {.precision = DType::bfloat16});
  Session session(graph, options(DType::bfloat16));
  for (Session* each : {&cpu, &session}) each->run({}, initialize_variables(graph));
  const Tensor exact = cpu.run({{x, value}}, y);
  run_until_steady([&] {
    const Tensor rounded = session.run({{x, value}}, y);
    expect_near(rounded, exact, Tolerance{0.05, 0.02});
    EXPECT_FALSE(is_near(rounded, exact));
  });
  EXPECT_THAT(products, testing::ElementsAre(DType::bfloat16, DType::bfloat16));
  // A cast, a product, one map with both casts in it, a product and a cast. The weights were narrowed once.
  EXPECT_EQ(device->steps_run, 5);
  expect_throws([&] { Session(graph, options(DType::int8)); }, "Use float32, float16 or bfloat16");
}

using Learning = OnBothDevices;
RUN_ON_BOTH_DEVICES(Learning);

TEST_P(Learning, AnEstimatorTrainsEvaluatesAndResumesAsOnTheCpu) {
  const auto batches =
      data::from_slices({random_tensor<float>({20, 6}), random_tensor<int32_t>({20}, 1, 0, 3)}).batch(8);
  const auto model = [] {
    return learn::Model{.network = learn::dense(12, {.activation = learn::relu}) >> learn::batch_norm() >>
                                   learn::dropout(0.2) >> learn::dense(3),
                        .loss = learn::sparse_softmax_cross_entropy(),
                        .optimizer = train::Adam(0.01)};
  };
  learn::Estimator cpu(model(), {.seed = 1, .quiet = true});
  cpu.train(batches, {.epochs = 4});
  const TempFolder folder;
  const learn::EstimatorOptions on_device{.folder = folder.path(), .seed = 1, .quiet = true, .session = options()};
  learn::Estimator(model(), on_device).train(batches, {.epochs = 2});
  learn::Estimator resumed(model(), on_device);
  resumed.train(batches, {.epochs = 4, .restart_counting = false});
  EXPECT_EQ(resumed.step(), cpu.step());
  EXPECT_NEAR(resumed.evaluate(batches)["loss"], cpu.evaluate(batches)["loss"], 0.02);
}

}  // namespace
}  // namespace runnel
