#include <algorithm>
#include <limits>

#include "runnel/compute/instruction_set.h"
#include "support/op_testing.h"

namespace runnel {
namespace {

constexpr int sample_count = 100003;  // Enough for several threads, and no whole number of groups.

/// Samples 0, 5 and 77777 and the last of a node's first run, and then the first sample of its second.
Tensor probe_stream(std::string_view op, Attrs attrs, const std::vector<Tensor>& bounds = {}) {
  Graph graph;
  attrs.set("seed", 7);
  attrs.set("seed2", -11);
  std::vector<AnyOperand> inputs{constant(graph, {sample_count})};
  for (const Tensor& bound : bounds) inputs.push_back(constant(graph, bound));
  const AnyOperand samples = apply_op(op, inputs, attrs).outputs[0];
  Session session(graph, {.threads = 2});
  const AnyOperand first = constant(session.run({}, samples));
  const AnyOperand second = constant(session.run({}, samples));
  return concat({gather(first, {0, 5, 77777, sample_count - 1}, 0), gather(second, {0}, 0)}, 0).tensor();
}

void expect_stream(std::string_view op, DType dtype, const Literal& expected, std::optional<Tolerance> tolerance = {}) {
  SCOPED_TRACE(to_string(dtype));
  expect_near(probe_stream(op, {{"dtype", dtype}}), to_tensor(expected, dtype), tolerance);
}

// The expected samples are those of TensorFlow 2.19.

TEST(RandomUniform, FollowsTheSeededStreamOnEachInstructionSet) {
  for (const InstructionSet& set : available_instruction_sets()) {
    const ForceInstructionSet forced(set);
    expect_stream(
        "RandomUniform", DType::float32,
        {0.9460725784301758, 0.27018487453460693, 0.8052046298980713, 0.49030566215515137, 0.06711220741271973},
        Tolerance{});
  }
}

TEST(RandomUniform, UsesAsManyBitsAsTheTypeHolds) {
  expect_stream("RandomUniform", DType::float64,
                {0.5685810337964059, 0.6730669336842938, 0.024740417124801573, 0.44880366479975997, 0.5368981174972323},
                Tolerance{});
  expect_stream("RandomUniform", DType::float16, {0.2265625, 0.3544921875, 0.236328125, 0.583984375, 0.783203125},
                Tolerance{});
  expect_stream("RandomUniform", DType::bfloat16, {0.8125, 0.8359375, 0.890625, 0.671875, 0.265625}, Tolerance{});
}

TEST(RandomUniform, DiffersBetweenSessionsWithoutSeeds) {
  Graph graph;
  const auto samples = random::random_uniform<double>(constant(graph, {4}));
  EXPECT_FALSE(identical(Session(graph).run({}, samples), Session(graph).run({}, samples)));
}

TEST(RandomUniformInt, FollowsTheSeededStream) {
  expect_near(probe_stream("RandomUniformInt", {}, {scalar(-5), scalar(1000)}),
              tensor<int32_t>({53, 600, 230, 834, 24}));
  expect_near(
      probe_stream("RandomUniformInt", {}, {scalar(std::numeric_limits<int64_t>::min()), scalar(int64_t{1} << 62)}),
      tensor<int64_t>({-1363323218060306200, -7691278774782212895, -5393328869080013482, -9193468515446215092,
                       -360582604802975966}));
}

TEST(RandomUniformInt, NeedsARangeOnlyIfItDraws) {
  const auto f = [](auto sizes) { return random::random_uniform_int(sizes, 3, 3); };
  expect_op(f, tensor<int32_t>({0}), zeros<int32_t>({0}));
  expect_error<InvalidArgument>(f, tensor<int32_t>({1}), "minval 3 must be less than maxval 3");
  expect_error<InvalidArgument>(f, tensor<int32_t>({-1}), "negative size");
}

TEST(RandomStandardNormal, FollowsTheSeededStream) {
  for (const DType dtype : {DType::float32, DType::float16, DType::bfloat16}) {
    expect_stream("RandomStandardNormal", dtype, {0.28134042, -0.08686277, 0.45486122, 0.87327749, -0.11938000});
  }
  expect_stream(
      "RandomStandardNormal", DType::float64,
      {0.47018763959912935, -0.9673284605250038, 2.4917500447191365, 1.2309430462527169, -1.1143240016978493});
}

TEST(TruncatedNormal, FollowsTheSeededStream) {
  for (const DType dtype : {DType::float32, DType::float16, DType::bfloat16}) {
    expect_stream("TruncatedNormal", dtype, {0.28134042, 1.53379631, -1.17482078, 0.69691694, -0.11938000});
  }
  expect_stream(
      "TruncatedNormal", DType::float64,
      {0.47018763959912935, -1.141556395620898, 0.02009897885506347, 0.6774832140253855, -1.1143240016978493});
}

TEST(TruncatedNormal, StaysWithinTwoDeviationsOnAnyNumberOfThreads) {
  const auto draw = [](int threads) {
    Eager eager({.threads = threads});
    return random::truncated_normal<float>(constant(eager, {sample_count}), {.seed = 1}).tensor();
  };
  const Tensor samples = draw(1);
  EXPECT_TRUE(std::ranges::all_of(samples.values<float>(), [](float x) { return std::abs(x) < 2; }));
  EXPECT_TRUE(identical(samples, draw(3)));
}

}  // namespace
}  // namespace runnel
