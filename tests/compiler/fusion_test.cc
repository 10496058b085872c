// Each rewrite leaves the steps that it should, and the answers of the graph as written.

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <random>

#include "runnel/compiler/passes.h"
#include "runnel/compiler/segment.h"
#include "runnel/graph/variable_state.h"
#include "runnel/runnel.h"
#include "support/tensor_testing.h"

namespace runnel {
namespace {

class Model {
 public:
  Operand<float> input(const Shape& shape) {
    const auto x = placeholder<float>(graph_, graph_.unique_name("x"), shape);
    feeds_.emplace_back(x, random_tensor<float>(shape, feeds_.size() + 100));
    return x;
  }
  Variable<float> weights(const Shape& shape, double low = -1) {
    return Variable(constant<float>(graph_, random_tensor<float>(shape, graph_.node_count(), low, 1)));
  }

  void also_run(Operation update) { updates_.push_back(update.node()); }

  /// Compares three runs each way, so that what a run writes is checked by the next.
  void expect_same_answers(const std::vector<AnyOperand>& outputs) {
    const Operation initialize = initialize_variables(graph_);
    Session optimized(graph_, {.threads = 2});
    Session as_written(graph_, {.threads = 1, .optimize = false});
    optimized.run({}, initialize);
    as_written.run({}, initialize);
    for (int run = 0; run < 3; ++run) {
      const std::vector<Tensor> actual = optimized.run(feeds_, endpoints(outputs), updates_);
      const std::vector<Tensor> expected = as_written.run(feeds_, endpoints(outputs), updates_);
      for (size_t i = 0; i < outputs.size(); ++i) expect_near(actual[i], expected[i], Tolerance{1e-4, 1e-4});
    }
  }

  /// The steps of a steady run, such as "MatMul Map", for a graph that is one segment. Checks the answers too.
  std::string steps(const std::vector<AnyOperand>& outputs) {
    expect_same_answers(outputs);
    Subgraph subgraph{.fetches = endpoints(outputs), .targets = updates_};
    for (const Feed& feed : feeds_) subgraph.feeds.push_back(feed.target);
    Resources resources;
    give_variables_values(resources);
    const Program program = compile(subgraph, graph_, resources, ThreadPool::serial(), /*optimize=*/true);
    std::vector<Tensor> slots(program.values.size());
    for (size_t i = 0; i < feeds_.size(); ++i) slots[program.arguments[i]] = feeds_[i].value;
    const int count = static_cast<int>(program.main.instructions.size());
    Trace traced = trace({program, program.main, 0, count}, slots, resources);
    EXPECT_EQ(traced.end, count);
    optimize(traced);
    const Segment segment = prepare_segment(std::move(traced), ThreadPool::serial(), nullptr);
    arena_bytes_ = segment.arena_bytes;
    std::string names;
    for (const PlannedStep& planned : segment.steps) names += (names.empty() ? "" : " ") + name_of(planned.task);
    return names;
  }

  size_t arena_bytes() const { return arena_bytes_; }

 private:
  static std::vector<Endpoint> endpoints(const std::vector<AnyOperand>& operands) {
    std::vector<Endpoint> result(operands.size());
    std::ranges::transform(operands, result.begin(), &AnyOperand::endpoint);
    return result;
  }

  static std::string name_of(const Task& task) {
    if (task.as<Map>()) return "Map";
    if (task.as<MatMul>()) return "MatMul";
    if (task.as<Conv>()) return "Conv";
    return task.origin->source->name();
  }

  void give_variables_values(Resources& resources) const {
    for (int id = 0; id < graph_.node_count(); ++id) {
      const Node& node = graph_.node(id);
      if (node.op->name() != "VarHandleOp") continue;
      Tensor handle;
      BoundOp(*node.op, node.attrs)
          .run({ThreadPool::serial(), resources, node.name, &resources.op_state(node.name)}, {}, {&handle, 1});
      auto& variable = object_of<VariableState>(handle);
      VariableLock(variable).assign(variable,
                                    Tensor::zeros(node.attrs.get<DType>("dtype"), node.attrs.get<Shape>("shape")));
    }
  }

  Graph graph_;
  std::vector<Feed> feeds_;
  std::vector<const Node*> updates_;
  size_t arena_bytes_ = 0;
};

Operand<float> conv(const Operand<float>& x, const Variable<float>& w, const char* padding = "SAME") {
  return nn::conv2d(x, w, {.strides = {1, 1, 1, 1}, .padding = padding});
}

TEST(Fusion, PaddingBatchNormResidualAndReluGoIntoTheConvolution) {
  Model m;
  const auto x = m.input({2, 6, 5, 7});
  const auto y =
      nn::bias_add(conv(pad(x, {{0, 0}, {2, 0}, {1, 1}, {0, 0}}), m.weights({3, 3, 7, 7}), "VALID"), m.weights({7}));
  const auto scale = math::rsqrt(m.weights({7}, 0.5) + 0.001F) * m.weights({7});
  EXPECT_EQ(m.steps({nn::relu(x + ((y - m.weights({7})) * scale + reshape(m.weights({7}), {1, 1, 1, 7})))}), "Conv");
}

TEST(Fusion, PaddingOfChannelsStaysOutsideTheConvolution) {
  Model m;
  EXPECT_EQ(m.steps({conv(pad(m.input({1, 4, 4, 2}), {{0, 0}, {1, 1}, {1, 1}, {1, 0}}), m.weights({3, 3, 3, 4}))}),
            "Pad Conv");
}

TEST(Fusion, TranspositionsAndAClampGoIntoTheProduct) {
  Model m;
  const auto y = matmul(transpose(m.input({5, 9}), {1, 0}), transpose(m.input({9, 5}), {1, 0}));
  EXPECT_EQ(m.steps({math::minimum(math::maximum(y * 8 - 1, 0), 6)}), "MatMul");
}

TEST(Fusion, OnlyWhatVariesAlongChannelsBecomesABias) {
  Model m;
  const auto x = m.input({4, 4});
  EXPECT_EQ(m.steps({matmul(x, m.weights({4, 4})) + m.weights({4, 1})}), "MatMul Map");
  EXPECT_EQ(m.steps({m.weights({4}) - matmul(x, m.weights({4, 4}))}), "MatMul Map");
  EXPECT_EQ(m.steps({reshape(matmul(x, m.weights({4, 4})), {2, 8}) + m.weights({8})}), "MatMul Map");
}

TEST(Fusion, AProductThatIsNeededTwiceIsKept) {
  Model m;
  const auto y = matmul(m.input({3, 4}), m.weights({4, 5}));
  EXPECT_EQ(m.steps({y, nn::relu(y)}), "MatMul Map");
}

TEST(Fusion, RelusGradientGoesIntoWhatComesBeforeIt) {
  Model m;
  const auto x = m.input({2, 4, 4, 3});
  const auto pooled = nn::max_pool(x, {.ksize = {1, 2, 2, 1}, .strides = {1, 2, 2, 1}, .padding = "VALID"});
  const auto [dx] = gradients(nn::l2_loss(pooled), x);
  EXPECT_TRUE(m.steps({nn::relu_grad(dx, x)}).ends_with("MaxPoolGrad"));
  EXPECT_EQ(m.steps({nn::relu_grad(matmul(m.input({3, 4}), m.weights({4, 5})), m.input({3, 5}))}), "MatMul");
}

TEST(Fusion, SlicesAChainAndItsReductionAreOnePass) {
  Model m;
  const auto x = m.input({6, 20});
  const auto difference = slice(x, {0, 1}, {6, 19}) - slice(x, {0, 0}, {6, 19});
  EXPECT_EQ(m.steps({math::reduce_sum(math::tanh(difference) * difference + m.weights({19}), 1), difference}), "Map");
}

TEST(Fusion, ShapeArithmeticAndRepeatedWorkDisappear) {
  Model m;
  const auto x = m.input({6, 4});
  const auto flat = [&] {
    return reshape(identity(x), pack({math::reduce_prod(shape(x)) / 8, constant(x.scope(), 8)}));
  };
  const auto w = m.weights({8, 2});
  EXPECT_EQ(m.steps({matmul(flat(), w) * matmul(flat(), w)}), "MatMul Map");
}

TEST(Fusion, AdamSpelledWithReadsAndUpdatesIsOnePassAndOneForTheAnswer) {
  Model m;
  const auto g = m.input({33, 5});
  const auto w = m.weights({33, 5});
  const auto mean = m.weights({33, 5});
  const auto variance = m.weights({33, 5}, 0.5);
  m.also_run(mean.assign_add((g - mean) * 0.1F));
  m.also_run(variance.assign_add((g * g - variance) * 0.01F));
  m.also_run(w.assign_sub(mean * 0.5F / (math::sqrt(variance) + 1e-7F)));
  EXPECT_EQ(m.steps({nn::softmax(w)}), "Map Softmax");
}

TEST(MemoryPlan, ALongChainNeedsRoomForTwoValues) {
  Model m;
  auto x = m.input({64, 64});
  for (int i = 0; i < 10; ++i) x = math::tanh(nn::softmax(x));
  m.steps({x});
  EXPECT_LT(m.arena_bytes(), size_t{3} * 64 * 64 * sizeof(float));
}

/// Every value is square, so any op can follow any other, and is bounded, so that rounding does not build up.
RC_GTEST_PROP(Fusion, RandomGraphsWithUpdatesGiveTheAnswersAsWritten, (uint32_t seed)) {
  constexpr int n = 5;
  std::mt19937 random(seed);
  Model m;
  const std::vector variables{m.weights({n, n}), m.weights({n, n}), m.weights({n, n})};
  const auto row = m.weights({n});
  std::vector<Operand<float>> values{m.input({n, n}), m.input({n, n})};
  const auto value = [&] { return values[values.size() - 1 - random() % std::min<size_t>(values.size(), 4)]; };
  const auto variable = [&] { return variables[random() % variables.size()]; };
  const std::vector<std::function<void()>> moves{
      [&] { values.push_back(variable().read()); },
      [&] { values.push_back(value() + value()); },
      [&] { values.push_back(value() * math::tanh(value())); },
      [&] { values.push_back(value() * row - 0.25F); },
      [&] { values.push_back(nn::relu(value())); },
      [&] { values.push_back(matmul(value(), math::tanh(value()) * 0.2F)); },
      [&] { values.push_back(matmul(value() * 0.2F, math::tanh(variable()))); },
      [&] { values.push_back(transpose(value(), {1, 0})); },
      [&] {
        values.push_back(value() - math::reduce_mean(value(), static_cast<int>(random() % 2), {.keep_dims = true}));
      },
      [&] { values.push_back(broadcast_to(slice(value(), {1, 0}, {1, n}), {n, n})); },
      [&] { values.push_back(reshape(math::sigmoid(reshape(value(), {n * n})), {n, n})); },
      [&] { values.push_back(gather(value(), {4, 3, 0, 0, 1}, 0)); },
      [&] { m.also_run(variable().assign(math::tanh(value()))); },
      [&] { m.also_run(variable().assign_sub(math::tanh(value()) * 0.1F)); },
  };
  for (int i = 0; i < 25; ++i) moves[random() % moves.size()]();
  std::vector<AnyOperand> outputs{values.back(), values[random() % values.size()]};
  for (const Variable<float>& each : variables) outputs.push_back(math::reduce_sum(each.read()));
  m.expect_same_answers(outputs);
}

TEST(Fusion, OnlyWeightsAreRegrouped) {
  Model m;
  const auto product = [&] { return matmul(m.input({3, 4}), m.weights({4, 4})); };
  const auto mask = m.input({4});
  EXPECT_EQ(m.steps({product() * mask + mask}), "MatMul");
  EXPECT_EQ(m.steps({product() + mask - mask}), "MatMul Map");
  EXPECT_EQ(m.steps({(product() + m.weights({4})) * mask}), "MatMul Map");
  EXPECT_EQ(m.steps({(product() - 100) * m.weights({4})}), "MatMul Map");
}

}  // namespace
}  // namespace runnel
