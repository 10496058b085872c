#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "runnel/graph/environment.h"
#include "runnel/graph/node.h"

namespace runnel {

struct Function;

/// A function as a library holds it. Its body is built only when something calls it.
class FunctionSource {
 public:
  virtual ~FunctionSource() = default;
  /// The body, for these values of the function's own attributes.
  virtual std::shared_ptr<const Function> instantiate(const Attrs& attrs) const = 0;
};

/// Nodes and the functions that they call. Nodes are only ever added, and any thread may add them.
class Graph final : public Environment {
 public:
  /// When a shape rule's error is thrown.
  enum class Checks {
    now,
    at_run,  // For graphs read from files: the node's shapes stay unknown, and it fails if it runs.
  };

  Graph();
  ~Graph() override;

  /// Resolves the attributes and infers the outputs. The name must be free. Throws with the node named, and then
  /// leaves the graph as it was. An input of a `Merge` may be null until `close_loop` gives it.
  const Node& add(NodeSpec spec, Checks checks = Checks::now);
  void close_loop(const Node& merge, int input, Endpoint next_iteration);
  /// Adds to what is known of an output's shape. Plans do not rely on it.
  void refine_shape(Endpoint output, const Shape& shape);

  int node_count() const;
  const Node& node(int id) const;
  const Node* find(std::string_view name) const;
  /// The output called "node:index", or "node" for the first. Throws `NotFound`.
  AnyOperand operand(std::string_view name);
  /// `name`, or `name` with "_1", "_2" and so on after it: one that no node has and that has not been given before.
  std::string unique_name(std::string_view name);

  /// Throws `AlreadyExists` if the name is taken.
  void add_function(std::string name, std::shared_ptr<const FunctionSource> source);
  std::shared_ptr<const FunctionSource> find_function(std::string_view name) const;
  std::vector<std::string> function_names() const;
  /// Instantiates a function of the library, once for each set of attributes. Throws `NotFound`.
  std::shared_ptr<const Function> function(const FunctionName& name) const;

  Results apply(const Op& op, std::span<const AnyOperand> inputs, Attrs attrs) override;
  AnyOperand constant(Tensor value) override;
  bool is_eager() const override { return false; }

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// The functions that a body calls are looked up in the library of the outermost graph.
struct Function {
  std::string name;
  Graph body;
  std::vector<const Node*> arguments;  // Placeholders of `body`.
  std::vector<Endpoint> results;
  /// Nodes that run whenever the function does, whether or not a result needs them.
  std::vector<const Node*> control_results;
};

}  // namespace runnel
