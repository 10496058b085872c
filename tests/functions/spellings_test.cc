// The names of docs/from-scala-and-ocaml.md that other tests reach only through a default or an op's own name.

#include <gmock/gmock.h>

#include "runnel/api/image.h"
#include "runnel/api/nn.h"
#include "runnel/api/sparse.h"
#include "runnel/autodiff/op_gradients.h"
#include "runnel/autodiff/tape.h"
#include "runnel/graph/op_spec.h"
#include "runnel/graph/operators.h"
#include "runnel/graph/scope_state.h"
#include "runnel/learn/recurrent_layers.h"
#include "runnel/nn/embedding.h"
#include "runnel/rnn/decoding.h"
#include "runnel/runtime/eager.h"
#include "runnel/train/slots.h"
#include "support/tensor_testing.h"

namespace runnel {
namespace {

using testing::ElementsAre;
using testing::SizeIs;

TEST(Spellings, OfArrayOps) {
  const auto x = constant<float>({1, 2, 3});
  expect_near(mirror_pad(x, {{1, 0}}, {.mode = "REFLECT"}), tensor<float>({2, 1, 2, 3}));
  expect_near(mirror_pad(x, {{1, 0}}, {.mode = "SYMMETRIC"}), tensor<float>({1, 1, 2, 3}));
  expect_near(math::lin_space(constant(0.0F), 1, 3), tensor<float>({0, 0.5, 1}));
  expect_near(broadcast_args(constant({2, 1}), {3}), tensor<int32_t>({2, 3}));
}

TEST(Spellings, OfSparseOps) {
  const auto rows = constant<float>({{1}, {3}, {5}, {7}});
  const auto all = constant({0, 1, 2, 3});
  const auto one_segment = constant({0, 0, 0, 0});
  expect_near(sparse::sparse_segment_sum(rows, all, one_segment), tensor<float>({16}, {1, 1}));
  expect_near(sparse::sparse_segment_mean(rows, all, one_segment), tensor<float>({4}, {1, 1}));
  expect_near(sparse::sparse_segment_sqrt_n(rows, all, one_segment), tensor<float>({8}, {1, 1}));
  expect_near(sparse::sparse_matmul(rows, rows, {.transpose_a = true, .a_is_sparse = true}),
              tensor<float>({84}, {1, 1}));
}

TEST(Spellings, OfRanking) {
  const auto scores = constant<float>({{1, 3, 2}, {3, 2, 1}});
  expect_near(nn::top_k(scores, 2).indices, tensor<int32_t>({{1, 2}, {0, 1}}));
  expect_near(nn::in_top_k(scores, {2, 2}, 2), tensor<bool>({true, false}));
}

TEST(Spellings, OfWindowOps) {
  const auto x = constant<float>(tensor<float>({1, 4, 3, 2}, {1, 2, 2, 1}));
  const auto two = constant<float>(tensor<float>({2}, {1, 1, 1, 1}));
  const auto largest = constant<float>(tensor<float>({4}, {1, 1, 1, 1}));
  const std::vector<int64_t> whole{1, 2, 2, 1}, ones{1, 1, 1, 1};
  EXPECT_THAT(nn::conv2d_backprop_input({1, 2, 2, 1}, two, x, {.strides = ones, .padding = "VALID"}).values(),
              ElementsAre(2, 8, 6, 4));
  EXPECT_THAT(nn::conv2d_backprop_filter(x, {1, 1, 1, 1}, x, {.strides = ones, .padding = "VALID"}).values(),
              ElementsAre(30));
  EXPECT_THAT(nn::max_pool_grad(x, largest, two, {.ksize = whole, .strides = ones, .padding = "VALID"}).values(),
              ElementsAre(0, 2, 0, 0));
  EXPECT_THAT(nn::max_pool_grad_grad(x, largest, -x, {.ksize = whole, .strides = ones, .padding = "VALID"}).values(),
              ElementsAre(-4));
  expect_near(image::extract_image_patches(x, {.ksizes = whole, .strides = ones, .rates = ones, .padding = "VALID"}),
              tensor<float>({1, 4, 3, 2}, {1, 1, 1, 4}));
}

TEST(Spellings, OfGradients) {
  const auto x = constant<float>({{1}, {2}, {3}});
  Tape tape;
  tape.watch(x);
  const std::vector<AnyOperand> xs{x}, ys{gather(x, {2}, 0)};
  const Gradient gradient = tape.sparse_gradient(ys, xs)[0];
  ASSERT_TRUE(gradient.is_sparse());
  expect_near(gradient.dense(), tensor<float>({{0}, {0}, {1}}));

  const GradientOverride none("Square", no_gradient);
  EXPECT_FALSE(std::get<0>(tape.gradient(math::square(x), x)).valid());
}

TEST(Spellings, OfVariables) {
  Eager eager;
  VariableStore store(eager);
  const Partitioner by_row = [](const Shape& shape, DType) { return Dims{shape[0], 1}; };
  const Regularizer total = [](const AnyOperand& x) { return math::reduce_sum(x); };
  const VariableOptions options{.initializer = init::constant(tensor<float>({1, 2, 3, 4})),
                                .regularizer = total,
                                .collections = {collections::model_variables}};
  const PartitionedVariable table = get_partitioned_variable(eager, "table", {2, 2}, by_row, options);
  EXPECT_THAT(store.variables(collections::model_variables), SizeIs(2));
  expect_near(store.regularization_loss(), scalar(10.0F));
  expect_near(nn::embedding_lookup(table.parts(), {1}, {.strategy = nn::PartitionStrategy::mod}),
              tensor<float>({3, 4}, {1, 2}));

  const train::Slots slots("owner");
  const AnyVariable slot = slots.get(table.parts()[0], "m", [&] { return constant(eager, 0.0); });
  EXPECT_EQ(slot.name(), "table/part_0/owner/m");
}

TEST(Spellings, OfScopesAndCollections) {
  Graph graph;
  VariableStore store(graph);
  const VariableScope pure(graph, "pure", {.names_ops = false});
  const Variable<float> w = get_variable<float>(graph, "w", {});
  EXPECT_EQ(w.name(), "pure/w");
  EXPECT_EQ(current_state(graph).name_prefix, "");
  store.collect(collections::activations, w.read());
  store.collect(collections::train_ops, w.assign_add(1));
  EXPECT_THAT(store.operands(collections::activations), SizeIs(1));
  EXPECT_THAT(store.operations(collections::train_ops), SizeIs(1));
}

TEST(Spellings, OfSequences) {
  const rnn::Cell sum(rnn::CellDefinition{
      .state = {{.shape = {1}}},
      .prepare = [](const AnyOperand& x) { return x * 2; },
      .step = [](const AnyOperand& x, const rnn::State& state) { return rnn::Step<>{x + state[0], {x + state[0]}}; }});
  const auto x = constant<float>(tensor<float>({1, 2}, {1, 2, 1}));
  const auto start = [](float value) { return rnn::State{constant<float>(tensor<float>({value}, {1, 1}))}; };
  const auto both = rnn::bidirectional_rnn(sum, sum, x, {.forward_state = start(10), .backward_state = start(20)});
  EXPECT_THAT(both.outputs.values(), ElementsAre(12, 26, 16, 24));
  expect_near(learn::recurrent(sum, learn::RecurrentOptions{.backwards = true})(x), tensor<float>({6}, {1, 1}));
  expect_near(rnn::greedy()(constant<float>({{1, 3, 2}, {3, 2, 1}})), tensor<int32_t>({1, 0}));
}

}  // namespace
}  // namespace runnel
