#include "runnel/learn/describe.h"

#include <algorithm>
#include <ostream>

#include "runnel/base/text.h"
#include "runnel/learn/layer_context.h"

namespace runnel::learn {
namespace {

/// The store's own counters are integers, and are no part of the model.
int64_t count_parameters(const std::vector<AnyVariable>& variables) {
  int64_t count = 0;
  for (const AnyVariable& variable : variables) {
    if (!integers.contains(variable.dtype())) count += variable.shape().size();
  }
  return count;
}

std::string with_commas(int64_t number) {
  return number < 1000 ? std::to_string(number) : fmt::format("{},{:03}", with_commas(number / 1000), number % 1000);
}

}  // namespace

Description describe(const Layer& layer, const TensorSpec& input) { return describe(layer, std::vector{input}); }

Description describe(const Layer& layer, const std::vector<TensorSpec>& inputs) {
  Graph graph;
  const VariableStore store(graph);
  Operands placeholders;
  for (const auto& [dtype, shape] : inputs) {
    placeholders.push_back(placeholder(graph, graph.unique_name("input"), dtype, shape));
  }

  Description description;
  int64_t listed = 0;
  const auto unlisted = [&] { return count_parameters(store.all()) - listed; };
  const std::function observer = [&](const std::string& name, FunctionRef<Operands()> run) {
    const size_t rows_before = description.rows.size();
    const int64_t unlisted_before = unlisted();
    const Operands outputs = run();
    Description::Row row{.name = name, .parameters = unlisted() - unlisted_before};
    for (const AnyOperand& output : outputs) row.outputs.push_back({output.dtype(), output.shape()});
    listed += row.parameters;
    // A layer that only holds others shows in their names.
    if (row.parameters > 0 || description.rows.size() == rows_before) description.rows.push_back(std::move(row));
    return outputs;
  };
  InnerContext context;
  context.observer = &observer;
  layer.outputs(placeholders, Mode::inference);
  description.trainable = count_parameters(store.trainable());
  description.not_trainable = count_parameters(store.all()) - description.trainable;
  return description;
}

std::string to_string(const Description& description) {
  using Cells = std::array<std::string, 3>;
  std::vector<Cells> lines{{"Layer", "Output", "Parameters"}};
  for (const auto& [name, outputs, parameters] : description.rows) {
    const std::string shapes = comma_list(outputs, [](const TensorSpec& output) { return to_string(output.shape); });
    lines.push_back({name, shapes, with_commas(parameters)});
  }
  lines.push_back({"Total", "", with_commas(description.trainable + description.not_trainable)});
  if (description.not_trainable > 0) {
    lines.push_back({"Trainable", "", with_commas(description.trainable)});
    lines.push_back({"Not trainable", "", with_commas(description.not_trainable)});
  }
  std::array<size_t, 3> widths{};
  for (const Cells& cells : lines) {
    for (size_t i = 0; i < cells.size(); ++i) widths[i] = std::max(widths[i], cells[i].size());
  }
  std::string table;
  for (size_t line = 0; line < lines.size(); ++line) {
    const auto& [name, shapes, count] = lines[line];
    const std::string text =
        fmt::format("{:{}}  {:{}}  {:>{}}\n", name, widths[0], shapes, widths[1], count, widths[2]);
    if (line == 1 || line == description.rows.size() + 1) table += std::string(text.size() - 1, '-') + '\n';
    table += text;
  }
  return table;
}

std::ostream& operator<<(std::ostream& stream, const Description& description) {
  return stream << to_string(description);
}

}  // namespace runnel::learn
