#include "runnel/autodiff/structure.h"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "runnel/graph/op_spec.h"

namespace runnel {
namespace {

using Kind = Structure::Kind;

/// What a value is a plain copy of. A loop that changes a handle is refused, so handles are followed through loops.
Endpoint origin(Endpoint value) {
  while (true) {
    const Node& node = *value.node;
    const bool is_handle = value.info().dtype == DType::resource;
    if (node.op->name() == "Identity" || (is_handle && node.op->name() == "Switch")) {
      value = node.inputs[0];
    } else if (node.op->name() == "IdentityN" || (is_handle && node.op->name().ends_with("While"))) {
      value = node.inputs[value.index];
    } else {
      return value;
    }
  }
}

void check_fits(const Function& function, size_t arguments, size_t results) {
  if (function.arguments.size() != arguments || function.results.size() != results) {
    throw InvalidArgument("function '{}' takes {} tensors and gives {}, not {} and {}", function.name,
                          function.arguments.size(), function.results.size(), arguments, results);
  }
}

bool may_name_same_variable(Endpoint a, Endpoint b) {
  const auto is_made_here = [](Endpoint handle) { return handle.node->op->spec.traits.names_resource; };
  const auto is_source = [](Endpoint handle) { return handle.node->inputs.empty(); };
  if (is_made_here(a) && is_made_here(b)) {
    return a.node->attrs.get_or<std::string>("shared_name", "") == b.node->attrs.get_or<std::string>("shared_name", "");
  }
  return a == b || !is_source(a) || !is_source(b);
}

/// Finds the handles through which nodes read, or may write, variables.
class VariableUses {
 public:
  enum class Access { read, write };

  VariableUses(const Graph& library, Access access) : library_(library), access_(access) {}

  /// The handles' origins. Reads count only if a result is computed from them.
  std::set<Endpoint> of(const Node& node) {
    const Structure structure(node, library_);
    std::set<Endpoint> handles;
    for (const auto& function : structure.functions) add_uses_in(*function, structure, handles);
    if (structure.kind != Kind::none || !accesses(node)) return handles;
    for (const Endpoint input : node.inputs) {
      if (input.node && input.info().dtype == DType::resource) handles.insert(origin(input));
    }
    return handles;
  }

 private:
  bool accesses(const Node& node) const {
    if (access_ == Access::read) return only_reads_variable(*node.op);
    // A saved graph holds the ops that restore its checkpoint, which run on their own.
    const bool restores =
        node.op->name() == "AssignVariableOp" && origin(node.inputs[1]).node->op->name() == "RestoreV2";
    return has_effect(node) && !restores;
  }

  std::vector<const Node*> nodes_of(const Function& function) const {
    if (access_ == Access::read) return ancestors(function.results);
    std::vector<const Node*> nodes(function.body.node_count());
    for (int id = 0; id < std::ssize(nodes); ++id) nodes[id] = &function.body.node(id);
    return nodes;
  }

  void add_uses_in(const Function& function, const Structure& caller, std::set<Endpoint>& handles) {
    if (!active_.insert(&function).second) return;
    for (const Node* node : nodes_of(function)) {
      for (const Endpoint handle : of(*node)) {
        const auto position = std::ranges::find(function.arguments, handle.node) - function.arguments.begin();
        const bool is_argument = position < std::ssize(function.arguments);
        handles.insert(is_argument ? origin(caller.node.inputs[caller.first_argument() + position]) : handle);
      }
    }
    active_.erase(&function);
  }

  const Graph& library_;
  Access access_;
  std::set<const Function*> active_;
};

}  // namespace

Structure::Structure(const Node& node, const Graph& library) : node(node) {
  if (!node.op->spec.traits.is_structure) return;
  const auto add = [&](const FunctionName& name, size_t results) {
    check_fits(*functions.emplace_back(library.function(name)), node.inputs.size() - first_argument(), results);
  };
  const auto named = [&](std::string_view attr) { return node.attrs.get<FunctionName>(attr); };
  const std::string& op = node.op->name();
  if (op.ends_with("PartitionedCall")) {
    kind = Kind::call;
    add(named("f"), node.outputs.size());
  } else if (op.ends_with("While")) {
    kind = Kind::loop;
    add(named("cond"), 1);
    add(named("body"), node.outputs.size());
  } else if (op.ends_with("If") || op.ends_with("Case")) {
    kind = Kind::branch;
    const std::vector<FunctionName> branches = selector() == Selector::index
                                                   ? node.attrs.get<std::vector<FunctionName>>("branches")
                                                   : std::vector{named("then_branch"), named("else_branch")};
    for (const FunctionName& branch : branches) add(branch, node.outputs.size());
  }
}

bool Structure::is_invariant(size_t index) const {
  return origin(body().results[index]).node == body().arguments[index];
}

std::vector<const Node*> ancestors(std::span<const Endpoint> roots, int first_node) {
  std::vector<const Node*> nodes;
  std::unordered_set<const Node*> seen;
  const auto visit = [&](const Node* node) {
    if (node && node->id >= first_node && seen.insert(node).second) nodes.push_back(node);
  };
  for (const Endpoint root : roots) visit(root.node);
  for (size_t next = 0; next < nodes.size();) {
    for (const Endpoint& input : nodes[next++]->inputs) visit(input.node);
  }
  std::ranges::sort(nodes, {}, &Node::id);
  return nodes;
}

bool check_variables_are_unchanged(const Structure& structure, const Graph& library) {
  const std::set<Endpoint> read = VariableUses(library, VariableUses::Access::read).of(structure.node);
  if (read.empty()) return false;
  VariableUses writes(library, VariableUses::Access::write);
  const Graph& graph = *structure.node.graph;
  for (int id = structure.node.id, count = graph.node_count(); id < count; ++id) {
    const Node& writer = graph.node(id);
    for (const Endpoint handle : writes.of(writer)) {
      if (std::ranges::none_of(read, [&](Endpoint other) { return may_name_same_variable(handle, other); })) continue;
      throw Unimplemented(
          "it would have to read variable '{}' again, which {} may have changed. Read the variable outside, and use "
          "that value inside.",
          handle.node->name, describe_node(writer.name, *writer.op));
    }
  }
  return true;
}

}  // namespace runnel
