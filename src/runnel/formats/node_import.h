#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runnel/base/name_table.h"
#include "runnel/formats/messages.h"
#include "runnel/graph/graph.h"

namespace runnel {

/// The newest `GraphDef` version that Runnel knows: that of TensorFlow 2.19.
inline constexpr int graph_def_version = 2129;

/// The functions of one `GraphDef`, by name.
using FunctionDefs = std::map<std::string, proto::FunctionDef, std::less<>>;

Signature function_signature(const proto::FunctionDef& function);

/// Turns the `NodeDef`s of a graph or of a function's body into nodes. It first orders and checks them all, and only
/// then changes the graph.
class NodeImporter {
 public:
  /// For a graph that was written at version `producer`.
  NodeImporter(const Repeated<proto::NodeDef>& nodes, const FunctionDefs& functions, int producer);
  /// For a function's body, given the values of its attributes. Each tensor of its arguments becomes a placeholder.
  NodeImporter(const proto::FunctionDef& function, const FunctionDefs& functions, const Signature& signature,
               Attrs bindings);

  void check_names_are_free(const Graph& graph) const;
  void add_to(Graph& graph);

  /// These give what `add_to` made.
  std::vector<const Node*> arguments() const;
  std::vector<Endpoint> endpoints(std::string_view input) const;
  const Node* node(std::string_view name) const { return drafts_[index_of(name)].node; }

 private:
  /// An output of a node, which is known by its place in `drafts_`.
  struct Source {
    int node;
    int output;
  };
  using Sources = SmallVector<Source, 2>;
  /// Consecutive outputs of a node, or the consecutive placeholders of an argument.
  struct SourceRange {
    Source first;
    int count;
    bool is_argument = false;

    Source operator[](int i) const {
      return is_argument ? Source{first.node + i, 0} : Source{first.node, first.output + i};
    }
  };
  enum class Stage { waiting, visiting, checked };
  struct Draft {
    const proto::NodeDef* def = nullptr;  // Null for an argument.
    Stage stage = Stage::waiting;
    NodeSpec spec;                      // Until it is moved into `node`.
    std::unique_ptr<Signature> callee;  // If the op's name is a function's.
    Sources inputs;
    std::vector<int> control_inputs;
    SmallVector<ArgType, 2> outputs;
    const Node* node = nullptr;
  };

  void count_list(int64_t length);
  void add_argument(const ArgDef& argument);
  void plan(const Repeated<proto::NodeDef>& nodes);
  void declare(const proto::NodeDef& def);
  void check_with_inputs(int root);
  std::optional<int> next_unchecked_input(const Draft& draft, int& position) const;
  void check(Draft& draft);
  void read_inputs(Draft& draft);
  Attrs read_attrs(const Draft& draft) const;
  void check_back_edges(const Draft& draft) const;
  bool is_back_edge(const Draft& draft, int source) const;
  int index_of(std::string_view name) const;
  /// Nothing if the input names an argument.
  std::optional<int> node_behind(std::string_view input) const;
  /// `node` is the one behind the input.
  SourceRange sources(std::string_view input, std::optional<int> node) const;
  /// All of the node's outputs if `name` is empty.
  SourceRange outputs_named(int node, std::string_view name) const;
  Endpoint endpoint(Source source) const { return {drafts_[source.node].node, source.output}; }
  void add_node(Graph& graph, Draft& draft) const;

  const FunctionDefs& functions_;
  std::optional<int> producer_;  // None in a function.
  Attrs bindings_;
  std::vector<Draft> drafts_;  // The arguments, and then the file's nodes.
  std::vector<int> order_;
  int argument_count_ = 0;
  int64_t listed_tensors_ = 0;
  NameTable<int> indices_;
  std::map<std::string, SourceRange, std::less<>> arguments_;
};

}  // namespace runnel
