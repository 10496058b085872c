#include "runnel/graph/graph.h"

#include <algorithm>
#include <charconv>
#include <deque>
#include <map>
#include <memory_resource>
#include <mutex>
#include <unordered_set>

#include "runnel/base/name_table.h"
#include "runnel/graph/bound_op.h"
#include "runnel/graph/inference.h"
#include "runnel/graph/node_rules.h"

namespace runnel {
namespace {

void check_endpoint(const Graph& graph, Endpoint endpoint) {
  if (!endpoint.node) throw InvalidArgument("an input is not connected");
  if (endpoint.node->graph != &graph) throw InvalidArgument("'{}' belongs to another graph", endpoint);
  if (endpoint.index < 0 || endpoint.index >= std::ssize(endpoint.node->outputs)) {
    throw InvalidArgument("there is no '{}': that node has {} outputs", endpoint, endpoint.node->outputs.size());
  }
}

/// Clients of the C API build nodes with names that no file may have, such as "a [1 2]".
void check_can_be_referred_to(std::string_view name) {
  if (name.empty() || name.starts_with('^') || name.find(':') != std::string_view::npos) {
    throw InvalidArgument("a node's name must not be empty, start with ^ or have a colon in it");
  }
}

/// Checks `node` against its signature, and fills in its attributes and outputs.
void complete(Node& node, Graph::Checks checks) {
  const ValueInfo not_connected;
  SmallVector<const ValueInfo*, 8> inputs;
  SmallVector<ArgType, 8> types;
  for (const Endpoint input : node.inputs) {
    if (input.node || !is_merge(*node.op)) check_endpoint(*node.graph, input);
    inputs.push_back(input.node ? &input.info() : &not_connected);
    types.push_back({inputs.back()->dtype, inputs.back()->is_ref});
  }
  for (const Node* control : node.control_inputs) {
    if (!control || control->graph != node.graph) throw InvalidArgument("a control input is not a node of this graph");
  }
  remove_repeats(node.control_inputs);
  node.attrs = resolve_attrs(node.op->signature, types, std::move(node.attrs));
  try {
    node.outputs = infer_outputs(*node.op, node.attrs, inputs, *node.graph);
  } catch (const Error&) {
    if (checks == Graph::Checks::now) throw;
    node.outputs = unknown_values(expand_args(node.op->signature.outputs, node.attrs));
  }
}

}  // namespace

void check_node_name(std::string_view name) {
  const auto is_word = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9');
  };
  const auto is_allowed = [&](char c) {
    return is_word(c) || std::string_view("._-/>").find(c) != std::string_view::npos;
  };
  if (name.empty() || !std::ranges::all_of(name, is_allowed)) {
    throw InvalidArgument("a node's name must be letters, digits and . _ - / >, and not empty");
  }
}

bool is_merge(const Op& op) {
  const std::string_view name = op.name();
  return name == "Merge" || name == "RefMerge";
}

void remove_repeats(std::vector<const Node*>& nodes) {
  if (nodes.size() < 2) return;
  std::unordered_set<const Node*> seen(nodes.size());
  std::erase_if(nodes, [&](const Node* node) { return !seen.insert(node).second; });
}

struct Graph::State {
  struct LibraryEntry {
    std::shared_ptr<const FunctionSource> source;
    std::vector<std::pair<Attrs, std::shared_ptr<const Function>>> instances;
  };

  /// A name that a node has, or that `unique_name` has given.
  struct Name {
    const Node* node = nullptr;
    int next_suffix = 1;
  };

  void reserve(std::string_view name) {
    char* kept = static_cast<char*>(reserved_text.allocate(name.size() + 1, 1));
    names.add({kept, name.copy(kept, name.size())}, {});
  }

  std::mutex mutex;
  std::deque<Node> nodes;
  NameTable<Name> names;
  std::pmr::monotonic_buffer_resource reserved_text;
  std::map<std::string, LibraryEntry, std::less<>> library;
};

Graph::Graph() : state_(std::make_unique<State>()) {}

Graph::~Graph() = default;

const Node& Graph::add(NodeSpec spec, Checks checks) {
  if (!spec.op) throw InvalidArgument("node '{}' has no op", spec.name);
  Node node{std::move(spec), this};
  try {
    check_can_be_referred_to(node.name);
    complete(node, checks);
  } catch (...) {
    rethrow_with_context(describe_node(node.name, *node.op));
  }
  const std::scoped_lock lock(state_->mutex);
  State::Name* known = state_->names.find(node.name);
  if (known && known->node) throw InvalidArgument("there is already a node called '{}'", node.name);
  node.id = static_cast<int>(state_->nodes.size());
  const Node& added = state_->nodes.emplace_back(std::move(node));
  if (known) {
    known->node = &added;
  } else {
    state_->names.add(added.name, {.node = &added});
  }
  return added;
}

void Graph::close_loop(const Node& merge, int input, Endpoint next_iteration) {
  check_endpoint(*this, next_iteration);
  if (merge.graph != this || input < 0 || input >= std::ssize(merge.inputs) || merge.inputs[input].node) {
    throw InvalidArgument("{} has no open input {}", describe_node(merge.name, *merge.op), input);
  }
  if (!next_iteration.node->op->name().ends_with("NextIteration") ||
      next_iteration.info().dtype != merge.outputs[0].dtype) {
    throw InvalidArgument("only a NextIteration of {} can close the loop at '{}', and '{}' is not one",
                          merge.outputs[0].dtype, merge.name, next_iteration);
  }
  const std::scoped_lock lock(state_->mutex);
  state_->nodes[merge.id].inputs[input] = next_iteration;
}

void Graph::refine_shape(Endpoint output, const Shape& shape) {
  check_endpoint(*this, output);
  const std::scoped_lock lock(state_->mutex);
  Shape& known = state_->nodes[output.node->id].outputs[output.index].shape;
  known = merge(known, shape);
}

int Graph::node_count() const {
  const std::scoped_lock lock(state_->mutex);
  return static_cast<int>(state_->nodes.size());
}

const Node& Graph::node(int id) const {
  const std::scoped_lock lock(state_->mutex);
  if (id < 0 || id >= std::ssize(state_->nodes)) throw OutOfRange("the graph has no node number {}", id);
  return state_->nodes[id];
}

const Node* Graph::find(std::string_view name) const {
  const std::scoped_lock lock(state_->mutex);
  const State::Name* known = state_->names.find(name);
  return known ? known->node : nullptr;
}

AnyOperand Graph::operand(std::string_view name) {
  const size_t colon = name.find(':');
  Endpoint endpoint{find(name.substr(0, colon))};
  if (!endpoint.node) throw NotFound("the graph has no node called '{}'", name.substr(0, colon));
  if (colon != std::string_view::npos) {
    const char* end = name.data() + name.size();
    const auto [stop, error] = std::from_chars(name.data() + colon + 1, end, endpoint.index);
    if (error != std::errc() || stop != end) endpoint.index = -1;
  }
  if (endpoint.index < 0 || endpoint.index >= std::ssize(endpoint.node->outputs)) {
    throw NotFound("there is no '{}': that node has {} outputs", name, endpoint.node->outputs.size());
  }
  return AnyOperand(endpoint);
}

std::string Graph::unique_name(std::string_view name) {
  const std::scoped_lock lock(state_->mutex);
  std::string candidate(name);
  if (State::Name* taken = state_->names.find(name)) {
    do {
      candidate.replace(name.size(), std::string::npos, "_").append(std::to_string(taken->next_suffix++));
    } while (state_->names.find(candidate));
  }
  state_->reserve(candidate);
  return candidate;
}

void Graph::add_function(std::string name, std::shared_ptr<const FunctionSource> source) {
  const std::scoped_lock lock(state_->mutex);
  if (state_->library.contains(name)) throw AlreadyExists("there is already a function called '{}'", name);
  state_->library[std::move(name)].source = std::move(source);
}

std::shared_ptr<const FunctionSource> Graph::find_function(std::string_view name) const {
  const std::scoped_lock lock(state_->mutex);
  const auto found = state_->library.find(name);
  return found == state_->library.end() ? nullptr : found->second.source;
}

std::vector<std::string> Graph::function_names() const {
  const std::scoped_lock lock(state_->mutex);
  std::vector<std::string> names;
  names.reserve(state_->library.size());
  for (const auto& [name, entry] : state_->library) names.push_back(name);
  return names;
}

std::shared_ptr<const Function> Graph::function(const FunctionName& name) const {
  const Attrs attrs = name.attrs ? *name.attrs : Attrs();
  std::unique_lock lock(state_->mutex);
  const auto found = state_->library.find(name.name);
  if (found == state_->library.end()) throw NotFound("the graph has no function called '{}'", name.name);
  State::LibraryEntry& entry = found->second;
  for (const auto& [instance_attrs, instance] : entry.instances) {
    if (instance_attrs == attrs) return instance;
  }
  lock.unlock();
  std::shared_ptr<const Function> instance = entry.source->instantiate(attrs);
  lock.lock();
  return entry.instances.emplace_back(attrs, std::move(instance)).second;
}

}  // namespace runnel
