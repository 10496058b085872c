#include <random>

#include "ops/boosted_trees/tree_testing.h"
#include "runnel/formats/wire_fields.h"

namespace runnel {
namespace {

std::string from_hex(std::string_view digits) {
  std::string bytes;
  for (size_t i = 0; i < digits.size(); i += 2) {
    bytes += static_cast<char>(std::stoi(std::string(digits.substr(i, 2)), nullptr, 16));
  }
  return bytes;
}

/// What TensorFlow saves after the steps of `CentersGrowsAndPrunesLikeTensorFlow`. Its first tree asks whether feature
/// 1 is up to 3 (1.5), and then whether it is up to 5 (1.5 or 3.5). Nodes 3 and 4 of seven were pruned.
std::string pruned_ensemble() {
  return from_hex(
      "0a510a1912080801100318012002ca300c0d000080bf12051d0000003f0a070a051d0000c03f0a1912080801100518032004"
      "ca300c0d0000804012051d000000bf0a070a051d0000c03f0a070a051d000060400a040a020a0012080000803f0000803f1a"
      "481002180122061204000000002208080112040000000022080802120400000000220808011204000000bf22080801120400"
      "00003f22080803120400000000220808041204000000001a002206080110022001");
}

/// One tree of weight 1. Each node is a leaf, or a split with the two children that it lists.
std::string tree_of(const std::vector<std::vector<int32_t>>& nodes) {
  FieldWriter tree;
  for (const std::vector<int32_t>& children : nodes) {
    const std::string body =
        children.empty() ? "" : FieldWriter().integer(3, children[0]).integer(4, children[1]).take();
    tree.message(1, FieldWriter().message(children.empty() ? 1 : 2, body).take());
  }
  return FieldWriter().message(1, tree.take()).single(2, 1).take();
}

class Ensemble : public TreeOps {
 protected:
  enum Pruning : uint8_t { none, before, after };

  void create(const std::string& bytes = "") { run("CreateEnsemble", {handle, int64_t{5}, scalar(bytes)}); }
  void load(const std::string& bytes) { run("DeserializeEnsemble", {handle, int64_t{9}, scalar(bytes)}); }
  std::string saved() { return run("SerializeEnsemble", {handle})[1].tensor().item<std::string>(); }
  bool exists() { return op(eager, "IsBoostedTreesEnsembleInitialized", {handle}).outputs[0].tensor().item<bool>(); }
  bool center(float gradient) {
    return run("CenterBias", {handle, reals({{gradient}}), reals({{1}}), 0.0F, 1.0F})[0].tensor().item<bool>();
  }
  /// Splits on feature 1, towards a depth of 2.
  void grow(Pruning pruning, const Tensor& nodes, const Tensor& gains, const Tensor& thresholds, const Tensor& left,
            const Tensor& right) {
    run("UpdateEnsemble", {handle, ints({1}), nodes, gains, thresholds, left, right, 2, 0.5F},
        {{"pruning_mode", pruning}});
  }
  void split(Pruning pruning, int32_t node, float gain) {
    grow(pruning, ints({node}), reals({gain}), ints({3}), reals({{2}}), reals({{-2}}));
  }
  AnyOperand predict() { return run("Predict", {handle, unused, feature}, one_logit)[0]; }
  std::vector<AnyOperand> resume(const Tensor& trees, const Tensor& nodes) {
    return run("TrainingPredict", {handle, trees, nodes, unused, feature}, one_logit);
  }
  void expect_states(int64_t stamp, int32_t trees, int32_t finalized, int32_t layers, const Tensor& range) {
    expect_outputs(run("GetEnsembleStates", {handle}),
                   {scalar(stamp), scalar(trees), scalar(finalized), scalar(layers), range});
  }

  const Attrs one_logit{{"logits_dimension", 1}};
  const Tensor unused = ints({0, 0, 0, 0}), feature = ints({0, 2, 4, 6});
  AnyOperand handle = run("EnsembleResourceHandleOp", {}, {{"shared_name", "trees"}})[0];
};

TEST_F(Ensemble, IsCreatedOnceAndCanBeReplacedOrDestroyed) {
  EXPECT_FALSE(exists());
  expect_throws<NotFound>([&] { predict(); }, "tree ensemble does not exist");
  create();
  create(pruned_ensemble());
  EXPECT_TRUE(exists());
  expect_states(5, 0, 0, 0, ints({0, 1}));
  expect_near(predict(), zeros<float>({4, 1}));
  expect_outputs(resume(ints({3, 3, 3, 3}), feature), {zeros<float>({4, 1}), ints({3, 3, 3, 3}), unused});
  load(pruned_ensemble());
  expect_outputs(run("SerializeEnsemble", {handle}), {scalar<int64_t>(9), scalar(pruned_ensemble())});
  op(eager, "DestroyResourceOp", {handle});
  EXPECT_FALSE(exists());
}

TEST_F(Ensemble, CentersGrowsAndPrunesLikeTensorFlow) {
  create();
  EXPECT_TRUE(center(-1));
  split(after, 0, -1);
  expect_states(7, 1, 0, 1, ints({1, 3}));
  grow(after, ints({1, 2}), reals({-2, 4}), ints({1, 5}), reals({{1}, {4}}), reals({{-1}, {8}}));
  expect_states(8, 2, 1, 2, ints({0, 1}));
  EXPECT_EQ(saved(), pruned_ensemble());
}

TEST_F(Ensemble, CenteringStopsWhenTheStepIsSmall) {
  create();
  EXPECT_TRUE(center(-2));
  EXPECT_TRUE(center(-2));
  EXPECT_FALSE(center(-0.02F));
  expect_near(predict(), reals({{2.01}, {2.01}, {2.01}, {2.01}}));
  split(none, 0, 1);
  expect_throws<FailedPrecondition>([&] { center(1); }, "split already");
}

TEST_F(Ensemble, PrePruningTriesALayerAgain) {
  create();
  split(before, 0, -1);
  expect_states(6, 1, 0, 1, ints({0, 1}));
  split(before, 0, 0);
  expect_near(predict(), reals({{1}, {1}, {-1}, {-1}}));
}

TEST_F(Ensemble, PostPruningMayLeaveOnlyTheRoot) {
  create();
  split(after, 0, -1);
  split(after, 2, -1);
  expect_near(predict(), zeros<float>({4, 1}));
  expect_near(resume(unused, ints({1, 2, 3, 4}))[0], reals({{-1}, {1}, {0}, {2}}));
}

TEST_F(Ensemble, TheBestGainWinsAndThenTheLowestFeature) {
  create();
  const Tensor left = reals({{1}, {2}, {3}});
  run("UpdateEnsembleV2",
      {handle, ints({1, 0, 0}), ints({0, 0, 0}), ints({0, 0, 0}), reals({2, 2, 1}), ints({9, 9, 9}), left, left,
       texts({"INEQUALITY_DEFAULT_LEFT", "INEQUALITY_DEFAULT_LEFT", "INEQUALITY_DEFAULT_LEFT"}), 2, 1.0F, 0},
      {{"num_features", 1}, {"num_groups", 1}});
  expect_near(predict(), reals({{2}, {2}, {2}, {2}}));
}

TEST_F(Ensemble, V2GrowsCategoricalSplitsAndVectorLeavesLikeTensorFlow) {
  create();
  for (const auto& [node, type] : {std::pair(0, "EQUALITY_DEFAULT_RIGHT"), std::pair(2, "INEQUALITY_DEFAULT_RIGHT")}) {
    run("UpdateEnsembleV2",
        {handle, ints({0}), ints({1}), ints({node}), reals({1}), ints({2}), reals({{1, 2}}), reals({{-4, 8}}),
         texts({type}), 3, 1.0F, 0},
        {{"num_features", 1}, {"num_groups", 1}, {"logits_dimension", 2}});
  }
  const std::string bytes = from_hex(
      "0a760a201a081002180120022801ca30130d0000803f120c0a0a0a0800000000000000000a0e0a0c0a0a0a080000803f0000"
      "00400a22120a10021803200428013001ca30130d0000803f120c0a0a0a08000080c0000000410a0e0a0c0a0a0a08000040c0"
      "000020410a0e0a0c0a0a0a08000000c10000804112040000803f1a02100222080801100218032005");
  EXPECT_EQ(saved(), bytes);
  load(bytes);
  const Attrs two_logits{{"logits_dimension", 2}};
  expect_outputs(run("Predict", {handle, ints({{0, 2}, {2, 1}, {0, 3}})}, two_logits),
                 {reals({{1, 2}, {-3, 10}, {-8, 16}})});
  expect_throws([&] { run("Predict", {handle, feature}, two_logits); }, "dimension 1 is not in [0, 1)");
  expect_throws([&] { predict(); }, "have 2 logits, not 1");
}

TEST_F(Ensemble, PredictsAndResumesFromPrunedNodes) {
  create(pruned_ensemble());
  expect_near(predict(), reals({{1.5}, {1.5}, {1.5}, {3.5}}));
  expect_outputs(resume(unused, ints({3, 1, -1, 6})), {reals({{-0.5}, {0}, {1.5}, {0}}), ints({1, 1, 1, 1}), unused});

  const Tensor many = random_tensor<int32_t>({1000}, 1, 0, 9);
  const Tensor logits = run("Predict", {handle, many, many}, one_logit)[0].tensor();
  for (int64_t i = 0; i < many.size(); ++i)
    EXPECT_EQ(logits.values<float>()[i], many.values<int32_t>()[i] > 5 ? 3.5 : 1.5);
}

TEST_F(Ensemble, DebugOutputsAreTensorFlows) {
  create(pruned_ensemble());
  expect_outputs(run("ExampleDebugOutputs", {handle, ints({0, 0}), ints({2, 6})}, one_logit),
                 {texts({from_hex("0a010112080000003f0000c03f1a020100"),
                         from_hex("0a020101120c0000003f000000bf000060401a020400")})});
}

TEST_F(Ensemble, IdsOutOfRangeAreRefusedAndChangeNothing) {
  create(pruned_ensemble());
  expect_throws([&] { run("Predict", {handle, feature}, one_logit); }, "feature 1 is not in [0, 1)");
  expect_throws([&] { run("Predict", {handle, feature, ints({1})}, one_logit); }, "must have shape [4]");
  expect_throws([&] { resume(ints({0, 0, 0, 2}), unused); }, "cached tree 2");
  expect_throws([&] { resume(unused, ints({0, 0, 0, 7})); }, "cached node 7");
  expect_throws([&] { split(none, 1, 1); }, "node 1 is not in [0, 1)");
  EXPECT_EQ(saved(), pruned_ensemble());
  split(none, 0, 1);
  expect_throws([&] { split(none, 0, 1); }, "split already");
}

TEST_F(Ensemble, DamagedTreesAreRefused) {
  create(pruned_ensemble());
  expect_throws([&] { load(tree_of({})); }, "no nodes");
  expect_throws([&] { load(tree_of({{1, 3}, {}, {}})); }, "child 3");
  expect_throws([&] { load(tree_of({{1, 2}, {0, 3}, {}, {}})); }, "child 0");
  expect_throws([&] { load(tree_of({{1, 2}, {1, 3}, {}, {}})); }, "two parents");
  expect_throws([&] { load(tree_of({{}, {2, 3}, {1, 4}, {}, {}})); }, "cycle");
  expect_throws([&] { load(pruned_ensemble().substr(0, 40)); }, "not a serialized");
  EXPECT_EQ(saved(), pruned_ensemble());
}

TEST_F(Ensemble, ChangedBytesGiveAnErrorOrAnEnsembleThatWorks) {
  create();
  std::mt19937 random(1);
  int refused = 0, worked = 0;
  for (int trial = 0; trial < 1000; ++trial) {
    std::string bytes = pruned_ensemble();
    bytes[random() % bytes.size()] = static_cast<char>(trial % 2 == 0 ? random() % 8 : random());
    try {
      load(bytes);
      predict();
      resume(unused, ints({0, 1, 2, 3}));
      run("ExampleDebugOutputs", {handle, unused, feature}, one_logit);
      split(after, 0, -1);
      ++worked;
    } catch (const InvalidArgument&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 100);
  EXPECT_GT(worked, 100);
}

}  // namespace
}  // namespace runnel
