// Values that are not plain to see are those of tf.nn and of Keras.

#include <cmath>

#include "runnel/runnel.h"
#include "support/op_testing.h"

namespace runnel {
namespace {

using Outputs = std::vector<AnyOperand>;
using Tensors = std::vector<Tensor>;

constexpr nn::LossReduction each = nn::LossReduction::none;

Tensor sample() { return tensor<float>({{1, -2, 0.5}, {0, 3, -1.5}}); }
Tensor probabilities() { return tensor<float>({{0, 1, 0}, {0.5, 0.25, 0.25}}); }
Tensor bits() { return tensor<int32_t>({{1, 0, 1}, {0, 0, 1}}); }
Tensor counts() { return tensor<float>({{2, 0, 1}, {0.5, 4, 3}}); }
/// It has a zero, where several functions change their formula.
Tensor wide_sample() { return cast<double>(sample()).tensor(); }
AnyOperand example_weights(const AnyOperand& x) { return constant(x.scope(), {2.0, 0.5}); }

TEST(Linear, TakesAnyLeadingAxes) {
  const auto f = [](auto x, auto w) { return nn::linear(x, w, {10, 20}); };
  const Tensor weights = tensor<float>({{1, 0}, {0, 1}, {2, 2}});
  expect_op(f, sample(), weights, tensor<float>({{12, 19}, {7, 20}}));
  expect_op(f, sample().reshaped({2, 1, 3}), weights, tensor<float>({12, 19, 7, 20}, {2, 1, 2}));
  expect_op(f, tensor<float>({1, -2, 0.5}), weights, tensor<float>({12, 19}));
  expect_op(f, zeros<float>({2, 0, 3}), weights, zeros<float>({2, 0, 2}));
  expect_gradient_matches_differences(f, random_tensor<double>({2, 2, 3}), random_tensor<double>({3, 2}));
  Graph graph;
  const auto x = placeholder<float>(graph, "x", {-1, 5, 3});
  EXPECT_EQ(nn::linear(x, Variable<float>(graph, weights)).shape(), Shape({-1, 5, 2}));
  expect_throws([&] { nn::linear(x, sample()); }, "cannot apply weights [2, 3] to [?, 5, 3]");
}

TEST(Activations, MatchTensorFlow) {
  const auto f = [](auto x) {
    return Outputs{nn::gelu(x), nn::gelu(x, {.approximate = true}), nn::swish(x), nn::log_sigmoid(x)};
  };
  expect_op(f, sample(),
            Tensors{tensor<float>({{0.8413447, -0.0455003, 0.3457312}, {0, 2.9959503, -0.1002108}}),
                    tensor<float>({{0.841192, -0.0454023, 0.345714}, {0, 2.9963626, -0.1004284}}),
                    tensor<float>({{0.7310586, -0.2384058, 0.3112297}, {0, 2.8577224, -0.2736383}}),
                    tensor<float>({{-0.3132617, -2.126928, -0.474077}, {-0.6931472, -0.0485874, -1.7014133}})});
  expect_gradient_matches_differences(f, wide_sample());
  expect_op([](auto x) { return nn::crelu(x); }, tensor<float>({1, -2}), tensor<float>({1, 0, 0, 2}));
}

TEST(Dropout, DropsAtItsRateAndKeepsTheMean) {
  const auto y = nn::dropout(ones(default_environment(), {301, 333}), 0.3, {.key = constant({1, 2})});
  EXPECT_NEAR(math::zero_fraction(y).item(), 0.3, 0.005);
  EXPECT_FLOAT_EQ(math::reduce_max(y).item(), 1 / 0.7F);
  // The two elements that share a random word are independent.
  const auto flat = reshape(y, {-1});
  const int64_t half = (flat.shape()[0] + 1) / 2;
  EXPECT_NEAR(math::zero_fraction(flat[Slice{0, half - 1}] + flat[Slice{half}]).item(), 0.09, 0.005);
}

TEST(Dropout, IsAFunctionOfItsKeyAndRate) {
  const auto f = [](auto x, auto rate) { return nn::dropout(x, rate, {.key = constant(x.scope(), {1, 2})}); };
  const Tensor x = random_tensor<double>({3, 5});
  expect_op(f, x, scalar(0.5F), f(constant(x), 0.5).tensor());
  expect_op(f, x, scalar(0.0), x);
  expect_op(f, x, scalar(1.0), zeros<double>({3, 5}));
  expect_op(f, zeros<float>({0, 5}), scalar(0.5), zeros<float>({0, 5}));
  expect_gradient_matches_differences([&](auto y) { return f(y, 0.5); }, x);
  expect_throws([&] { f(constant(x), 1.5); }, "from 0 to 1, not 1.5");
  const auto many = ones(default_environment(), {100});
  EXPECT_FALSE(identical(nn::dropout(many, 0.5).tensor(), nn::dropout(many, 0.5).tensor()));
}

TEST(Dropout, SharesItsMaskAlongTheNoiseShapesOnes) {
  const auto x = ones(default_environment(), {8, 3, 8});
  const auto y = nn::dropout(x, 0.5, {.noise_shape = {-1, 1, -1}, .key = constant({1, 2})});
  expect_near(y[{Slice{}, 0}], y[{Slice{}, 2}].tensor());
  EXPECT_FALSE(identical(y[0].tensor(), y[1].tensor()));
  expect_throws([&] { nn::dropout(x, 0.5, {.noise_shape = {2, 1}}); }, "[2, 1] does not broadcast");
}

TEST(RandomValues, HaveTheirDistributions) {
  Eager eager;
  const VariableStore store(eager, {.seed = 1});
  const auto expect_moments = [](const Operand<float>& x, double mean, double deviation) {
    const auto moments = math::moments(x, 0);
    EXPECT_NEAR(moments.mean.item(), mean, 0.05);
    EXPECT_NEAR(std::sqrt(moments.variance.item()), deviation, 0.05);
  };
  expect_moments(random::uniform(eager, {20000}, 2, 8), 5, std::sqrt(3));
  expect_moments(random::normal(eager, {20000}, 3, 2), 3, 2);
  expect_moments(random::truncated_normal(eager, {20000}, 3, 2), 3, 2 * 0.8796);
  expect_moments(cast<float>(random::uniform<int32_t>(eager, {20000}, 1, 4)), 2, std::sqrt(2.0 / 3));
}

TEST(Normalization, OfRows) {
  const auto f = [](auto x, auto scale) {
    return Outputs{nn::layer_norm(x, scale, {0, 1, 0}), nn::rms_norm(x), nn::l2_normalize(x, -1)};
  };
  expect_op(f, sample(), tensor<float>({1, 2, 3}),
            Tensors{tensor<float>({{0.8887429, -1.793192, 1.5235593}, {-0.2672231, 3.6722307, -3.2066768}}),
                    tensor<float>({{0.7557131, -1.5114261, 0.3778565}, {0, 1.5489868, -0.7744934}}),
                    tensor<float>({{0.4364358, -0.8728716, 0.2182179}, {0, 0.8944272, -0.4472136}})});
  expect_gradient_matches_differences(f, wide_sample(), random_tensor<double>({3}));
}

TEST(Normalization, OfChannelsByGivenStatistics) {
  const auto x = constant<float>({{1, 3}, {5, 9}});
  expect_near(nn::batch_norm(x, {1, 3}, {3, 8}, 2, {0, 10}, {.epsilon = 1}), tensor<float>({{0, 10}, {4, 14}}));
  expect_near(nn::batch_norm(x, {1, 3}, {3, 3}, 1, 0, {.axis = 0, .epsilon = 1}), tensor<float>({{0, 1}, {1, 3}}));
}

TEST(Normalization, OfABatchIsTheSameFusedOrNot) {
  for (const int64_t axis : {1, -1}) {
    const auto f = [&](const AnyOperand& x) {
      const auto [y, mean, variance] = nn::batch_norm_training(ensure_shape(x, {.shape = Shape::of_rank(4)}), {1, 2, 3},
                                                               AnyOperand(), {.axis = axis});
      return Outputs{y, mean, variance};
    };
    const Tensor x = random_tensor<float>({2, 3, 2, 3});
    Tensors plain;
    for (const AnyOperand& result : f(cast<double>(x))) plain.push_back(cast<float>(result).tensor());
    expect_op(f, x, plain, Tolerance{.absolute = 1e-5});
    expect_near(plain[1], math::reduce_mean(x, {0, 2, axis == 1 ? 3 : 1}).tensor());
    expect_gradient_matches_differences([&](auto y) { return f(y)[0]; }, random_tensor<double>({2, 3, 1, 3}));
  }
}

TEST(Attention, MatchesKeras) {
  const auto f = [](auto query, auto key, auto value) {
    const auto attend = [&](const nn::DotProductAttentionOptions& options) {
      return nn::scaled_dot_product_attention(query, key, value, options);
    };
    const Scope scope = query.scope();
    const AnyOperand penalty = cast<Any>(constant(scope, {{0, -1000}, {0, 0}}), {.dst_t = query.dtype()});
    return Outputs{attend({}), attend({.causal = true}), attend({.mask = penalty, .scale = std::sqrt(1.0 / 3)}),
                   attend({.mask = constant(scope, {true, false}), .causal = true})};
  };
  const Tensor causal = tensor<float>({{0, 1, 0}, {0.4972463, 0.2541305, 0.2486232}});
  expect_op(f, sample(), counts(), probabilities(),
            Tensors{tensor<float>({{0.0036684, 0.9944974, 0.0018342}, {0.4972463, 0.2541305, 0.2486232}}), causal,
                    causal, tensor<float>({{0, 1, 0}, {0, 1, 0}})});
  expect_gradient_matches_differences(f, random_tensor<double>({2, 2, 3}), random_tensor<double>({2, 3}, 2),
                                      random_tensor<double>({1, 2, 2}, 3));
}

TEST(HalfPrecision, SumsAreTakenInFloat) {
  // The squares of these overflow a float16.
  const auto x = cast<Half>(constant<float>({{-300, 300}}));
  expect_near(cast<float>(nn::layer_norm(x, 2, 1)), tensor<float>({{-1, 3}}));
  expect_near(cast<float>(math::clip_by_norm(x, 1000)), tensor<float>({{-300, 300}}));
  expect_near(cast<float>(nn::mean_squared_error(x, 0, {.weights = constant(0.01)})), scalar(900.0F));
}

TEST(Attention, DropsWeights) {
  const auto x = ones(default_environment(), {200, 2});
  EXPECT_NEAR(math::zero_fraction(nn::attention_weights(x, x, {.dropout = 0.25})).item(), 0.25, 0.03);
}

TEST(Losses, CrossEntropiesOfLogitsMatchTensorFlow) {
  const auto f = [](auto x) {
    return Outputs{
        nn::softmax_cross_entropy(x, probabilities(), {.reduction = each}),
        nn::softmax_cross_entropy(x, probabilities(), {.weights = example_weights(x), .label_smoothing = 0.1}),
        nn::sparse_softmax_cross_entropy(x, {2, 1}, {.reduction = each}),
        nn::sigmoid_cross_entropy(x, bits(), {.reduction = each}),
        nn::sigmoid_cross_entropy(x, bits(), {.label_smoothing = 0.2})};
  };
  expect_op(
      f, sample(),
      Tensors{tensor<float>({3.5045969, 2.6841139}), scalar(3.9891672F), tensor<float>({1.0045969, 0.0591139}),
              tensor<float>({{0.3132617, 0.126928, 0.474077}, {0.6931472, 3.0485874, 1.7014133}}), scalar(1.0429024F)});
  expect_gradient_matches_differences(f, wide_sample());
  expect_near(nn::sigmoid_cross_entropy(constant(30.0F), 1), scalar(std::exp(-30.0F)), Tolerance{.relative = 1e-5});
}

TEST(Losses, OfProbabilitiesAgreeWithThoseOfLogits) {
  const AnyOperand x = constant(sample());
  const Tolerance near{.absolute = 1e-4};
  expect_near(nn::cross_entropy(nn::softmax(x), probabilities()),
              nn::softmax_cross_entropy(x, probabilities()).tensor(), near);
  expect_near(nn::binary_cross_entropy(math::sigmoid(x), bits()), nn::sigmoid_cross_entropy(x, bits()).tensor(), near);
  expect_near(nn::binary_cross_entropy(constant(0.0F), 1, {.epsilon = 0.01}), scalar(-std::log(0.01F)));
}

TEST(Losses, OfRegressionMatchKeras) {
  const auto f = [](auto x) {
    const AnyOperand weights = example_weights(x);
    return Outputs{nn::mean_squared_error(x, counts(), {.weights = weights}),
                   nn::mean_absolute_error(x, counts(), {.weights = weights}),
                   nn::huber_loss(x, counts(), {.weights = weights, .delta = 1.5}),
                   nn::hinge_loss(x, bits()),
                   nn::log_poisson_loss(x, counts(), {.reduction = each}),
                   nn::log_poisson_loss(x, counts(), {.reduction = each, .full = true})};
  };
  expect_op(f, sample(),
            Tensors{scalar(3.5416665F), scalar(1.6666666F), scalar(1.3541666F), scalar(1.3333334F),
                    tensor<float>({{0.7182818, 0.1353353, 1.1487213}, {1, 8.0855369, 4.7231302}}),
                    tensor<float>({{1.3700883, 0.1353353, 1.1487213}, {1, 11.2428001, 6.4872117}})});
  expect_gradient_matches_differences(f, random_tensor<double>({2, 3}));
}

TEST(Losses, AreWeightedAlongTheLeadingAxesAndReduced) {
  const auto f = [](auto x, auto weights) {
    using enum nn::LossReduction;
    Outputs results;
    for (const auto reduction : {sum, mean, weighted_mean})
      results.push_back(nn::weighted_loss(x, {weights, reduction}));
    return results;
  };
  expect_op(f, tensor<float>({{1, 3}, {5, 7}}), tensor<bool>({false, true}),
            Tensors{scalar(12.0F), scalar(3.0F), scalar(6.0F)});
  expect_op(f, zeros<float>({0, 2}), zeros<float>({0}), Tensors(3, scalar(0.0F)));
}

TEST(Losses, RefuseShapesThatWouldBroadcast) {
  const auto column = constant<float>({{1}, {2}});
  expect_throws([&] { nn::mean_squared_error(column, {1, 2}); }, "outputs, [2, 1], not [2]");
  expect_throws([&] { nn::weighted_loss(column, {.weights = constant({1, 2, 3})}); }, "weights [3] do not lie along");
  expect_throws([&] { nn::sparse_softmax_cross_entropy(column, {{0}, {0}}); }, "one label for each row");
  expect_throws([&] { nn::sparse_softmax_cross_entropy(column, column); }, "numbers of classes");

  Graph graph;
  const auto outputs = placeholder<float>(graph, "outputs", {-1, -1});
  const auto loss = nn::mean_squared_error(outputs, constant<float>(graph, {{1, 2}, {3, 4}}));
  expect_throws([&] { Session(graph).run({{outputs, column.tensor()}}, loss); }, "mean_squared_error");
}

TEST(Losses, OfSequencesAreAveragedByTheirWeights) {
  const auto f = [](auto rows) {
    const AnyOperand logits = stack({rows, rows});
    const AnyOperand labels = constant(rows.scope(), {{2, 1}, {2, 0}});
    const AnyOperand weights = sequence_mask(constant(rows.scope(), {2, 1}));
    const auto first_logit = [](const AnyOperand& x, const AnyOperand&) { return x[{ellipsis, 0}]; };
    return Outputs{nn::sequence_loss(logits, labels, {.weights = weights}),
                   nn::sequence_loss(logits, labels, {.weights = weights, .average_across_batch = false}),
                   nn::sequence_loss(logits, labels, {.weights = weights, .average_across_time = false}),
                   nn::sequence_loss(logits, labels, {.loss = first_logit})};
  };
  constexpr float a = 1.0045969F;
  constexpr float b = 0.0591139F;
  expect_op(f, sample(),
            Tensors{scalar((a + b + a) / 3), tensor<float>({(a + b) / 2, a}), tensor<float>({a, b}), scalar(0.5F)});
}

/// Row `i` is {3 i, 4 i}.
Tensor table() { return tensor<float>({{0, 0}, {3, 4}, {6, 8}, {9, 12}, {12, 16}}); }

TEST(Embedding, ShardsGiveWhatTheWholeTableDoes) {
  const auto f = [](auto whole, auto ids) {
    const Outputs dealt{whole[Slice{0, {}, 2}], whole[Slice{1, {}, 2}]};
    return Outputs{
        nn::embedding_lookup(whole, ids), nn::embedding_lookup(dealt, ids),
        nn::embedding_lookup(split_by_sizes(whole, {2, 2, 1}, 0), ids, {.strategy = nn::PartitionStrategy::div})};
  };
  const Tensor ids = tensor<int64_t>({{4, 1}, {2, 4}});
  expect_op(f, table(), ids, Tensors(3, tensor<float>({12, 16, 3, 4, 6, 8, 12, 16}, {2, 2, 2})));
  expect_op(f, table(), zeros<int32_t>({0}), Tensors(3, zeros<float>({0, 2})));
  expect_gradient_matches_differences(f, random_tensor<double>({5, 2}), ids);
  expect_error<InvalidArgument>(f, table(), tensor<int32_t>({-1}), "-1");
}

TEST(Embedding, ClipsAndTransformsRows) {
  const auto f = [](auto whole) {
    return nn::embedding_lookup(whole, {1, 4}, {.max_norm = 10, .transform = [](const AnyOperand& x) { return -x; }});
  };
  expect_op(f, table(), tensor<float>({{-3, -4}, {-6, -8}}));
}

TEST(Embedding, OfAVariableHasASparseGradient) {
  Graph graph;
  const Variable<float> rows(graph, table());
  const auto ids = placeholder<int32_t>(graph, "ids", {-1, 7});
  for (const Operand<float>& y :
       {nn::embedding_lookup(rows, ids), nn::embedding_lookup(std::vector{rows, rows}, ids)}) {
    EXPECT_EQ(y.shape(), Shape({-1, 7, 2}));
    EXPECT_TRUE(sparse_gradients(Outputs{y}, Outputs{rows.handle()})[0].is_sparse());
  }
}

TEST(Embedding, OfAPartitionedVariableHasItsRows) {
  Eager eager;
  const VariableStore store(eager, {.seed = 1});
  const PartitionedVariable rows = get_partitioned_variable(eager, "rows", {5, 2}, partitioners::fixed(2));
  expect_near(nn::embedding_lookup(rows, {4, 1, 2}), gather(rows.read(), {4, 1, 2}).tensor());
  expect_near(nn::sparse_embedding_lookup(rows, to_sparse(constant(eager, {{0, 1}})))[0], rows.read()[1].tensor());
  const PartitionedVariable columns = get_partitioned_variable(eager, "columns", {5, 2}, partitioners::fixed(2, 1));
  expect_throws([&] { nn::embedding_lookup(columns, 0); }, "partitioned along axis 1");
}

TEST(Embedding, CombinesTheRowsOfEachExample) {
  const auto f = [](auto whole) {
    const auto ids = to_sparse(constant(whole.scope(), {{1, 2}, {0, 4}, {0, 0}}));
    const AnyOperand weights = constant(whole.scope(), {3, 4, 2});
    return Outputs{nn::sparse_embedding_lookup(whole, ids),
                   nn::sparse_embedding_lookup(whole, ids, {.combiner = nn::Combiner::sum, .max_norm = 5}),
                   nn::sparse_embedding_lookup(whole, ids, {.weights = weights, .combiner = nn::Combiner::sqrt_n})};
  };
  expect_op(f, table(),
            Tensors{tensor<float>({{4.5, 6}, {12, 16}, {0, 0}}), tensor<float>({{6, 8}, {3, 4}, {0, 0}}),
                    tensor<float>({{6.6, 8.8}, {12, 16}, {0, 0}})});
  expect_gradient_matches_differences(f, random_tensor<double>({5, 2}));
}

}  // namespace
}  // namespace runnel
