#include "rnn/rnn_testing.h"

#include <cmath>

#include "runnel/autodiff/tape.h"
#include "runnel/formats/graph_def.h"
#include "runnel/runtime/eager.h"
#include "runnel/runtime/session.h"

namespace runnel::rnn {
namespace {

std::vector<Operation> assign_waves(const VariableStore& store) {
  std::vector<Operation> assignments;
  for (const AnyVariable& variable : store.trainable()) {
    assignments.push_back(
        variable.assign(wave(variable.shape(), static_cast<int>(assignments.size()), variable.dtype())));
  }
  return assignments;
}

struct EagerModel {
  EagerModel(const Model& model, const std::vector<Tensor>& values) {
    for (const Tensor& value : values) inputs.push_back(constant(eager, value));
    model(inputs);
    assign_waves(store);
  }

  Eager eager;
  VariableStore store{eager};
  Operands inputs;
};

/// Only the depth of a real input stays known.
Shape open_shape(const Tensor& input) {
  Dims dims(input.shape().rank(), unknown);
  if (floats.contains(input.dtype())) dims.back() = input.shape()[-1];
  return dims;
}

std::vector<Tensor> run_graph(const Graph& graph, bool optimize, const std::vector<Tensor>& inputs,
                              const Operands& outputs, const std::vector<Operation>& setup) {
  const auto twin = [&](const Node* node) { return graph.find(node->name); };
  Session session(graph, {.optimize = optimize});
  for (const Operation& operation : setup) session.run({}, Operation(*twin(operation.node())));
  std::vector<Feed> feeds;
  for (const Tensor& input : inputs) feeds.emplace_back(Endpoint{graph.find(fmt::format("in{}", feeds.size()))}, input);
  std::vector<Endpoint> fetches;
  for (const AnyOperand& output : outputs) fetches.push_back({twin(output.endpoint().node), output.endpoint().index});
  return session.run(feeds, fetches);
}

void expect_from_graphs(const Model& model, const std::vector<Tensor>& values, const std::vector<Tensor>& expected) {
  for (const bool knows_sizes : {true, false}) {
    Graph graph;
    const VariableStore store(graph);
    Operands inputs;
    for (const Tensor& value : values) {
      inputs.push_back(placeholder(graph, fmt::format("in{}", inputs.size()), value.dtype(),
                                   knows_sizes ? value.shape() : open_shape(value)));
    }
    const Operands outputs = model(inputs);
    ASSERT_EQ(outputs.size(), expected.size());
    std::vector<Operation> setup = assign_waves(store);
    setup.insert(setup.begin(), initialize_variables(graph));
    Graph imported;
    import_graph_def(imported, export_graph_def(graph));
    for (const auto& [source, optimize] : {std::pair{&graph, false}, {&graph, true}, {&imported, true}}) {
      SCOPED_TRACE(
          fmt::format("sizes known: {}, optimized: {}, imported: {}", knows_sizes, optimize, source != &graph));
      const std::vector<Tensor> results = run_graph(*source, optimize, values, outputs, setup);
      for (size_t i = 0; i < results.size(); ++i) {
        expect_near(results[i], expected[i], six_digits);
        EXPECT_EQ(outputs[i].shape().rank(), expected[i].shape().rank());
        EXPECT_TRUE(outputs[i].shape().compatible_with(expected[i].shape()));
      }
    }
  }
}

AnyOperand loss_of(const Operands& outputs) {
  Operands sums;
  for (const AnyOperand& output : outputs) sums.push_back(math::reduce_sum(math::sin(output + 1)));
  return math::add_n(sums);
}

Operands sources_of(const VariableStore& store, const AnyOperand& input) {
  Operands sources{input};
  for (const AnyVariable& variable : store.trainable()) sources.push_back(variable.handle());
  return sources;
}

}  // namespace

Tensor wave(const Shape& shape, int phase, DType dtype) {
  std::vector<double> values;
  for (int64_t i = 0; i < shape.size(); ++i) values.push_back(std::sin(phase + 0.7 * static_cast<double>(i)) / 2);
  return to_tensor(values, dtype).reshaped(shape);
}

Cell summing_cell() {
  return Cell({1}, [](const AnyOperand& x, const State& state) { return Step<>{x + state[0], {x + state[0]}, {x}}; });
}

std::vector<Tensor> run_everywhere(const Model& model, const std::vector<Tensor>& inputs) {
  std::vector<Tensor> results;
  {
    const EagerModel now(model, inputs);
    for (const AnyOperand& output : model(now.inputs)) results.push_back(output.tensor());
  }
  expect_from_graphs(model, inputs, results);
  return results;
}

void expect_everywhere(const Model& model, const std::vector<Tensor>& inputs, const std::vector<Tensor>& expected) {
  const std::vector<Tensor> results = run_everywhere(model, inputs);
  ASSERT_EQ(results.size(), expected.size());
  for (size_t i = 0; i < results.size(); ++i) expect_near(results[i], expected[i], six_digits);
}

void expect_gradients_everywhere(const Model& model, const std::vector<Tensor>& inputs) {
  std::vector<Tensor> slopes;
  {
    EagerModel now(model, inputs);
    Tape tape;
    tape.watch(now.inputs[0]);
    const Operands taped = tape.gradient(Operands{loss_of(model(now.inputs))}, sources_of(now.store, now.inputs[0]));
    for (size_t i = 0; i < taped.size(); ++i) {
      slopes.push_back(taped[i].tensor());
      constexpr double step = 1e-6;
      const auto nudge = constant<double>(now.eager, wave(taped[i].shape(), -1, DType::float64)) * step;
      const auto loss_after = [&](double nudges) {
        if (i == 0) now.inputs[0] = now.inputs[0] + nudges * nudge;
        if (i > 0) now.store.trainable()[i - 1].assign_add(nudges * nudge);
        return loss_of(model(now.inputs)).tensor().item<double>();
      };
      const double above = loss_after(1);
      const double below = loss_after(-2);
      loss_after(1);
      EXPECT_NEAR(math::reduce_sum(taped[i] * nudge).item() / step, (above - below) / (2 * step), 1e-6) << i;
    }
  }
  const Model differentiated = [&](const Operands& fed) {
    const AnyOperand loss = loss_of(model(fed));
    Operands found = gradients(Operands{loss}, sources_of(*VariableStore::current(loss.scope()), fed[0]));
    for (size_t i = 0; i < found.size(); ++i) found[i] = ensure_shape(found[i], {.shape = slopes[i].shape()});
    return found;
  };
  expect_from_graphs(differentiated, inputs, slopes);
}

}  // namespace runnel::rnn
