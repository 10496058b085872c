#include "support/fed_graph.h"

namespace runnel::op_testing {

std::string to_string(GraphMode mode) {
  return fmt::format("in {} graph with {} shapes", mode.optimize ? "an optimized" : "an unoptimized",
                     mode.knows_shapes ? "known" : "unknown");
}

std::string to_string(const Case& test) {
  std::string text = "with inputs";
  for (const Tensor& input : test.inputs) text += fmt::format(" {}", input);
  return text;
}

FedGraph::FedGraph(const Case& test, bool knows_shapes) {
  for (const Tensor& value : test.inputs) {
    inputs.push_back(placeholder(graph, fmt::format("input{}", inputs.size()), value.dtype(),
                                 knows_shapes ? value.shape() : Shape::unknown_rank()));
  }
  outputs = test.function(graph, inputs);
}

std::vector<Tensor> FedGraph::run(Session& session, std::span<const Tensor> values,
                                  std::span<const AnyOperand> fetches) const {
  std::vector<Feed> feeds;
  std::vector<Endpoint> endpoints;
  for (const AnyOperand& input : inputs) feeds.emplace_back(input, values[feeds.size()]);
  for (const AnyOperand& fetch : fetches) endpoints.push_back(fetch.endpoint());
  return session.run(feeds, endpoints);
}

}  // namespace runnel::op_testing
