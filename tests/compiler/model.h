#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "runnel/compiler/passes.h"
#include "runnel/compiler/segment.h"
#include "runnel/graph/variable_state.h"
#include "support/core_api.h"
#include "support/tensor_testing.h"

namespace runnel {

/// A graph with random feeds and weights, to be run both optimized and as written.
class Model {
 public:
  explicit Model(int threads = 2) : threads_(threads) {}

  Operand<float> input(const Shape& shape) {
    const auto x = placeholder<float>(graph_, graph_.unique_name("x"), shape);
    feeds_.emplace_back(x, random_tensor<float>(shape, feeds_.size() + 100));
    return x;
  }
  Variable<float> weights(const Shape& shape, double low = -1) {
    return Variable(constant<float>(graph_, random_tensor<float>(shape, graph_.node_count(), low, 1)));
  }

  Graph& graph() { return graph_; }
  void also_run(Operation update) { updates_.push_back(update.node()); }

  /// Compares three runs each way, so that what a run writes is checked by the next.
  void expect_same_answers(const std::vector<AnyOperand>& outputs) {
    const Operation initialize = initialize_variables(graph_);
    Session optimized(graph_, {.threads = threads_});
    Session as_written(graph_, {.threads = 1, .optimize = false});
    optimized.run({}, initialize);
    as_written.run({}, initialize);
    for (int run = 0; run < 3; ++run) {
      const std::vector<Tensor> actual = optimized.run(feeds_, endpoints(outputs), updates_);
      const std::vector<Tensor> expected = as_written.run(feeds_, endpoints(outputs), updates_);
      for (size_t i = 0; i < outputs.size(); ++i) expect_near(actual[i], expected[i], tolerance_for(expected[i]));
    }
  }

  /// The graph's first segment, which is not run. It is valid until the next call.
  Segment plan(const std::vector<AnyOperand>& outputs) {
    Subgraph subgraph{.fetches = endpoints(outputs), .targets = updates_};
    for (const Feed& feed : feeds_) subgraph.feeds.push_back(feed.target);
    give_variables_values(resources_);
    program_ = compile(subgraph, graph_, resources_, resources_, ThreadPool::serial(), /*optimize=*/true);
    std::vector<Tensor> slots(program_.values.size());
    for (size_t i = 0; i < feeds_.size(); ++i) slots[program_.arguments[i]] = feeds_[i].value;
    const int count = static_cast<int>(program_.main.instructions.size());
    Trace traced =
        trace({program_, program_.main, 0, count, /*is_for_cpu=*/true, /*may_unroll=*/true}, slots, resources_);
    optimize_for_cpu(traced, threads_);
    return prepare_segment(std::move(traced), ThreadPool::serial(), nullptr);
  }

  /// The steps of a steady run, such as "MatMul Map", for a graph that is one segment. Checks the answers too.
  std::string steps(const std::vector<AnyOperand>& outputs) {
    expect_same_answers(outputs);
    const Segment segment = plan(outputs);
    EXPECT_EQ(segment.trace.end, program_.main.instructions.size());
    arena_bytes_ = segment.arena_bytes;
    forks_ =
        static_cast<int>(std::ranges::count_if(segment.steps, [](const auto& s) { return !s.lane_sizes.empty(); }));
    std::string names;
    for (const PlannedStep& planned : segment.steps) names += (names.empty() ? "" : " ") + name_of(planned.task);
    return names;
  }

  size_t arena_bytes() const { return arena_bytes_; }
  int forks() const { return forks_; }

 private:
  /// Regrouping a sum moves it by a few roundings of its terms, however small the sum itself is.
  static Tolerance tolerance_for(const Tensor& expected) {
    double largest = 1;
    for (const double value : as_doubles(expected))
      largest = std::max(largest, std::isfinite(value) ? std::abs(value) : 0);
    return {.absolute = std::max(1e-4, 1e-5 * largest), .relative = 1e-4};
  }

  static std::vector<Endpoint> endpoints(const std::vector<AnyOperand>& operands) {
    std::vector<Endpoint> result(operands.size());
    std::ranges::transform(operands, result.begin(), &AnyOperand::endpoint);
    return result;
  }

  static std::string name_of(const Task& task) {
    if (task.as<Map>()) return "Map";
    if (task.as<Copy>()) return "Copy";
    if (task.as<Concat>()) return "Concat";
    if (!task.primitive && !task.recipe.empty()) return "Packing";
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

  int threads_;
  Graph graph_;
  std::vector<Feed> feeds_;
  std::vector<const Node*> updates_;
  Resources resources_;
  Program program_;
  size_t arena_bytes_ = 0;
  int forks_ = 0;
};

inline Operand<float> conv(const Operand<float>& x, const Variable<float>& w, const char* padding = "SAME",
                           int64_t stride = 1) {
  return nn::conv2d(x, w, {.strides = {1, stride, stride, 1}, .padding = padding});
}

inline int count_of(std::string_view kind, std::string_view steps) {
  int count = 0;
  for (size_t at = steps.find(kind); at != std::string_view::npos; at = steps.find(kind, at + 1)) ++count;
  return count;
}

}  // namespace runnel
