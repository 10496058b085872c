#include <gmock/gmock.h>

#include "runnel/autodiff/tape.h"
#include "runnel/graph/operators.h"
#include "runnel/learn/layers.h"
#include "runnel/runtime/profile.h"
#include "runnel/runtime/session.h"
#include "runnel/runtime/traced_function.h"
#include "runnel/summary/summaries.h"
#include "runnel/train/optimizers.h"
#include "support/errors.h"
#include "support/tensor_testing.h"

// As a user would, so that a name that is ambiguous between the two is found here.
using namespace runnel;
using namespace runnel::learn;

namespace {

using testing::AllOf;
using testing::Contains;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

std::vector<std::string> names_of(const std::vector<AnyVariable>& variables) {
  std::vector<std::string> names;
  for (const AnyVariable& variable : variables) names.push_back(variable.name());
  return names;
}

AnyOperand random_input(const Shape& shape) { return constant(random_tensor<float>(shape)); }

float number(const AnyOperand& x) { return x.as<float>().item(); }

class Layers : public testing::Test {
 protected:
  VariableStore store{default_environment(), {.seed = 1}};
  const AnyOperand row = constant<float>({{1, -2}});
};

TEST_F(Layers, AnyFunctionOfOperandsComposes) {
  const Layer twice = [](auto x) { return x * 2; };
  const Layer both = [](const Operand<float>& x) { return std::tuple{x, x + 1}; };
  const Layer difference = [](auto a, auto b) { return a - b; };
  const Layer stack = [](const std::vector<AnyOperand>& xs) { return pack(xs); };
  expect_near((twice >> Layer() >> relu)(row), tensor<float>({{2, 0}}));
  expect_near((both >> difference)(row), tensor<float>({{-1, -1}}));
  expect_near((both >> each(twice) >> stack)(row), tensor<float>({{{2, -4}}, {{4, -2}}}));
  expect_near((both >> parallel({twice, relu}) >> add())(row), tensor<float>({{4, -4}}));
  expect_near((branches({twice, crelu}) >> concatenate())(row), tensor<float>({{2, -4, 1, 0, 0, 2}}));
  expect_near(multiply()(row, row, row), tensor<float>({{1, -8}}));
  expect_near(sequential({twice, residual(twice), residual(twice, relu)})(row), tensor<float>({{18, -24}}));
  expect_near((dense(2, {.activation = tanh, .kernel_initializer = init::zeros()}) >> tanh)(row), zeros<float>({1, 2}));
  EXPECT_EQ(both.outputs({row}).size(), 2);
  expect_throws([&] { both(row); }, "gives 2 outputs");
  expect_throws([&] { difference(row); }, "takes 2 inputs, but was given 1");
  expect_throws([&] { twice(AnyOperand()); }, "empty operand");
}

TEST_F(Layers, PlainOpsAreLambdas) {
  const Layer hot = [](auto ids) { return one_hot(ids, 2, 1, 0); };
  const Layer net = hot >> [](auto x) { return cast<float>(transpose(squeeze(x), {1, 0})); } >>
                    [](auto x) { return math::reduce_sum(x, 1); } >> [](auto x) { return math::reduce_mean(x); };
  EXPECT_EQ(number(net(constant({{0, 1, 1}}))), 1.5);
}

TEST_F(Layers, NestedLayersSeeTheMode) {
  std::vector<Mode> seen;
  const Layer probe = [&](auto x) {
    seen.push_back(current_mode());
    return x;
  };
  const Layer outer = [&](auto x) { return probe(probe(probe(x), Mode::evaluation)); };
  outer(row, Mode::training);
  probe(row);
  EXPECT_THAT(seen, ElementsAre(Mode::training, Mode::evaluation, Mode::training, Mode::inference));
}

TEST_F(Layers, VariablesAreNamedInOrderOfUseAndSharedByCopies) {
  const Layer shared = dense(2, {.use_bias = false});
  const Layer gain = named("gain", [](auto x) { return x * parameter(x, "by", {}); });
  const Layer net = shared >> named("head", dense(2) >> gain) >> shared >> dense(1, {.use_bias = false});
  net(row);
  net(row);
  EXPECT_THAT(names_of(store.all()),
              ElementsAre("dense/kernel", "head/dense/kernel", "head/dense/bias", "head/gain/by", "dense_1/kernel"));
  expect_throws<FailedPrecondition>([&] { parameter(row, "lost", {}); }, "Put its function in `named`");
}

TEST_F(Layers, LayersMadeInsideAFunctionKeepTheirVariables) {
  const auto block = [] { return Layer([](auto x) { return x + dense(x.shape()[-1])(x); }); };
  const Layer net = [&](AnyOperand x) {
    if (current_mode() == Mode::training) x = dropout(0)(x);
    const Layer used_twice = block();
    return recurrent(rnn::gru_cell(2))(used_twice(used_twice(block()(x))));
  };
  const AnyOperand x = random_input({1, 3, 2});
  const Tensor first = net(x).tensor();
  expect_near(net(x, Mode::training), first);
  EXPECT_EQ(store.trainable().size(), 2 + 2 + 3);

  Graph graph;
  const VariableStore other(graph, {.seed = 1});
  const AnyOperand y = net(constant(graph, x.tensor()));
  EXPECT_EQ(names_of(other.trainable()), names_of(store.trainable()));
  Session session(graph);
  session.run({}, other.initializer());
  expect_near(session.run({}, y), first);
}

/// It has most kinds of layer that have weights, and takes images of any size up to 4 × 4 with 4 channels.
Layer assorted() {
  return conv2d(4, 1, {.groups = 2}) >> conv2d_transpose(3, 3, {.strides = 2}) >> batch_norm() >> prelu() >>
         max_pool() >> upsampling() >> separable_conv2d(2, 1) >> reshape({-1, 2}) >> positional_embedding(64) >>
         multi_head_attention(2, 2, {.causal = true}) >> layer_norm() >> dropout(0.1) >> dense(3) >> flatten();
}

TEST_F(Layers, OnceUsedTheyNeedNoSizesAndSoCanBeTraced) {
  const Layer net = assorted();
  const TracedFunction traced([&](const AnyOperand& x) { return net(x); });
  for (const AnyOperand& x : {random_input({2, 4, 3, 4}), random_input({1, 2, 2, 4})}) {
    const Tensor expected = net(x).tensor();
    expect_near(traced(x), expected, Tolerance{.absolute = 1e-4});
  }
}

TEST_F(Layers, RecurrentLayersCanBeTracedOnceUsedToo) {
  const Layer net = bidirectional(rnn::gru_cell(2), rnn::lstm_cell(2), {.return_sequences = true}) >> simple_rnn(3);
  const TracedFunction traced([&](const AnyOperand& x) { return net(x); });
  const AnyOperand x = random_input({2, 4, 3});
  const Tensor expected = net(x).tensor();
  expect_near(traced(x), expected, Tolerance{.absolute = 1e-5});
}

TEST_F(Layers, TakeTheTypeOfTheirInput) {
  for (const DType dtype : {DType::float64, DType::float16, DType::bfloat16}) {
    const AnyOperand x = constant(random_tensor(dtype, {2, 2, 2, 4}, 1));
    EXPECT_EQ(assorted()(x, Mode::training).dtype(), dtype);
  }
}

TEST_F(Layers, FrozenLayersPassGradientsButTakeNone) {
  (frozen(dense(2) >> batch_norm()) >> dense(1))(row, Mode::training);
  EXPECT_THAT(names_of(store.trainable()), ElementsAre("dense_1/kernel", "dense_1/bias"));

  const Layer critic = named("critic", dense(1, {.kernel_initializer = init::ones()}));
  critic(row);
  Tape tape;
  tape.watch(row);
  const auto [of_input, of_kernel] = tape.gradient(frozen(critic)(row), row, store.trainable("critic")[0]);
  expect_near(of_input, tensor<float>({{1, 1}}));
  EXPECT_FALSE(of_kernel.valid());

  const Layer memory = gru(2);
  memory(random_input({1, 2, 2}));
  expect_throws<FailedPrecondition>([&] { frozen(memory)(random_input({1, 2, 2})); }, "is trainable already");
}

TEST_F(Layers, RegularizersJoinTheStore) {
  dense(3, {.kernel_initializer = init::ones(), .kernel_regularizer = regularizers::l2(0.5)})(row);
  EXPECT_EQ(number(store.regularization_loss()), 3);
  const VariableScope decayed(default_environment(), "decayed", {.regularizer = regularizers::l1(1)});
  batch_norm({.scale = false})(row);
  EXPECT_EQ(number(store.regularization_loss()), 3) << "A moving variance is no weight.";
}

TEST_F(Layers, DropoutActsOnlyInTraining) {
  const AnyOperand ones = ones_like(random_input({2, 3, 50}));
  const Layer channels = dropout(0.5, {.noise_shape = {-1, 1, -1}});
  expect_near(channels(ones, Mode::evaluation), ones.tensor());
  const Operand<float> sums = math::reduce_sum(channels(ones, Mode::training), 1).as<float>();
  EXPECT_THAT(sums.values(), AllOf(Each(testing::AnyOf(0, 6)), Contains(0), Contains(6)));
  for (const Layer& layer : {lstm(4, {.dropout = {.output = 0.5}}), multi_head_attention(2, 2, {.dropout = 0.5})}) {
    const AnyOperand x = random_input({2, 3, 4});
    EXPECT_FALSE(is_near(layer(x, Mode::training).tensor(), layer(x).tensor()));
  }
}

TEST_F(Layers, ReshapeRescaleAndAddPositions) {
  const AnyOperand bytes = constant<uint8_t>({{{0, 2}, {4, 6}}});
  expect_near((flatten() >> rescaling(0.5, -1))(bytes), tensor<float>({{-1, 0, 1, 2}}));
  EXPECT_EQ(reshape({-1, 1, 2})(bytes).shape(), Shape({1, 2, 1, 2}));
  EXPECT_EQ(flatten()(random_input({0, 2, 3})).shape(), Shape({0, 6}));
  const Layer positions = positional_embedding(3, {.initializer = init::constant(tensor<float>({{1}, {2}, {3}}))});
  expect_near(positions(constant<float>({{{10}, {20}}})), tensor<float>({{{11}, {22}}}));
  expect_near(positions(constant<float>({{{0}, {0}, {0}}})), tensor<float>({{{1}, {2}, {3}}}));
  expect_near(local_response_norm({.radius = 1, .bias = 0})(constant<float>({{{{3, 4}}}})),
              tensor<float>({{{{0.6, 0.8}}}}));
}

TEST_F(Layers, RecurrentLayersTakeLengthsAndStates) {
  const Layer layer = lstm(3, {.return_state = true});
  const AnyOperand x = random_input({1, 4, 2});
  const Layer::Operands half = layer.outputs({x, constant({2})});
  ASSERT_EQ(half.size(), 3);
  expect_near(layer.outputs({x[{Slice{}, Slice{2}}], half[1], half[2]})[0], layer.outputs({x})[0].tensor());
  expect_throws([&] { layer.outputs({x, half[1], half[2], half[2]}); }, "more than the 2 parts");
}

TEST_F(Layers, ErrorsNameTheLayerAndTheShapes) {
  const Layer net = named("tower", dense(3) >> conv2d(4, 3));
  expect_throws([&] { net(row); }, "layer 'tower/conv2d' on float32[1, 3]: its input must be [batch, height, width");
  expect_throws([&] { net(random_input({1, 5})); }, "layer 'tower/dense' on float32[1, 5]: variable");
  expect_throws([&] { dense(1)(constant({{1}})); }, "Put a `rescaling`");
  expect_throws([&] { describe(dense(1), {DType::float32, {-1, -1}}); }, "sizes that its 'kernel' of [?, 1] needs");
  expect_throws([&] { embedding(2, 2)(row); }, "must be integers");
  expect_throws([&] { reshape({3})(row); }, "2 elements do not make the shape [3]");
  expect_throws([&] { residual(dense(1))(row); }, "body gives [1, 1], but its shortcut [1, 2]");
  expect_throws([&] { positional_embedding(2)(random_input({1, 3, 1})); }, "only 2 positions");
  expect_throws([&] { conv2d(4, 1, {.groups = 2})(random_input({1, 1, 1, 3})); }, "3 channels do not divide");
  expect_throws([] { dense(0); }, "at least 1, not 0");
  expect_throws([] { dropout(30); }, "from 0 to 1, not 30");
  expect_throws([] { conv2d(4, 3, {.padding = Padding::causal}); }, "causal padding is for 1-D");
  expect_throws([] { conv1d(4, 3, {.strides = {1, 2}}); }, "one number and not {1, 2}");
}

TEST_F(Layers, DescribeListsShapesAndParameters) {
  const Layer net = named("stem", conv2d(32, 3) >> batch_norm() >> relu) >> max_pool() >> flatten() >> dense(10);
  EXPECT_EQ(to_string(describe(net, {DType::float32, {-1, 28, 28, 1}})),
            "Layer            Output           Parameters\n"
            "--------------------------------------------\n"
            "stem/conv2d      [?, 26, 26, 32]         320\n"
            "stem/batch_norm  [?, 26, 26, 32]         128\n"
            "max_pool         [?, 13, 13, 32]           0\n"
            "flatten          [?, 5408]                 0\n"
            "dense            [?, 10]              54,090\n"
            "--------------------------------------------\n"
            "Total                                 54,538\n"
            "Trainable                             54,474\n"
            "Not trainable                             64\n");
  EXPECT_THAT(store.all(), IsEmpty());
}

TEST_F(Layers, SummaryLayersPassTheirInputOn) {
  const Layer net = image_summary("picture") >> flatten() >> audio_summary("sound", 8000) >>
                    histogram_summary("spread") >> [](auto x) { return math::reduce_max(x); } >> scalar_summary("top");
  const AnyOperand x = constant<float>({{{{0.5}, {1}}}});
  net(x);
  EXPECT_THAT(store.operands(collections::summaries), IsEmpty());
  EXPECT_EQ(number(net(x, Mode::training)), 1);
  EXPECT_THAT(summary::merge_all(default_environment()).item(),
              AllOf(HasSubstr("picture"), HasSubstr("sound"), HasSubstr("spread"), HasSubstr("top")));
}

TEST_F(Layers, AnRbmLearnsToReconstruct) {
  const RBM machine = rbm(4);
  const AnyOperand patterns = tile(constant<float>({{1, 1, 1, 0, 0, 0}, {0, 0, 0, 1, 1, 1}}), {8, 1});
  const auto error = [&] { return number(mean_squared_error()(machine.reconstruction(patterns), patterns)); };
  EXPECT_NEAR(error(), 0.25, 0.01);
  train::Adam adam(0.1);
  for (int step = 0; step < 100; ++step) {
    Tape tape;
    const AnyOperand loss = machine.loss(patterns);
    adam.minimize(tape, loss, store.trainable());
  }
  EXPECT_LT(error(), 0.02);
  EXPECT_EQ(machine.features(patterns).shape(), Shape({16, 4}));
  EXPECT_EQ(store.trainable().size(), 3);
}

/// Trains `net` to give `labels` in a graph whose batch size is unknown, and gives the work of the loss's plan.
std::vector<std::string> expect_learns(const Layer& net, const Tensor& inputs, const Tensor& labels) {
  Graph graph;
  VariableStore store(graph, {.seed = 1});
  Dims dims = inputs.shape().dims();
  dims[0] = unknown;
  const AnyOperand x = placeholder(graph, "x", inputs.dtype(), dims);
  const AnyOperand loss = sparse_softmax_cross_entropy()(net(x, Mode::training), constant(graph, labels));
  const Operation step = train::Adam(0.02).minimize(loss, store.trainable());
  Session session(graph, {.threads = 1});
  session.run({}, store.initializer());
  const float first = session.run({{x, inputs}}, loss).item<float>();
  for (int i = 0; i < 40; ++i) session.run({{x, inputs}}, step);
  Profile profile;
  const Tensor last =
      session.run(std::array{Feed(x, inputs)}, std::array{loss.endpoint()}, {}, {.profile = &profile})[0];
  EXPECT_LT(last.item<float>(), first / 10);
  std::vector<std::string> work;
  for (const Profile::Step& each : profile.steps) work.push_back(each.work);
  return work;
}

TEST(Training, AConvolutionalNetworkLearnsWithItsActivationsFused) {
  const Layer net = conv2d(4, 3, {.activation = relu}) >> conv2d_transpose(4, 2, {.strides = 2}) >> batch_norm() >>
                    max_pool() >> upsampling() >> separable_conv2d(4, 3) >> reshape({-1, 4}) >>
                    conv1d(4, 2, {.padding = Padding::causal}) >> flatten() >> dense(8, {.activation = relu}) >>
                    dense(4);
  const auto work = expect_learns(net, random_tensor<float>({4, 6, 6, 2}), tensor<int32_t>({0, 1, 2, 3}));
  EXPECT_THAT(work, Contains(AllOf(HasSubstr("conv"), HasSubstr("+bias +relu"))));
  EXPECT_THAT(work, Contains(AllOf(HasSubstr("matmul"), HasSubstr("+bias +relu"))));
}

TEST(Training, ATransformerLearnsAndItsForwardPassTransposesNothing) {
  const Layer net = embedding(5, 8) >> positional_embedding(6) >>
                    residual(layer_norm() >> multi_head_attention(2, 4, {.causal = true})) >>
                    residual(layer_norm() >> dense(16, {.activation = gelu}) >> dense(8)) >> dense(5);
  const auto work =
      expect_learns(net, tensor<int32_t>({{0, 1, 2, 1}, {3, 1, 4, 0}}), tensor<int32_t>({{1, 2, 1, 0}, {1, 4, 0, 3}}));
  EXPECT_THAT(work, Each(Not(HasSubstr("copy"))));
}

}  // namespace
