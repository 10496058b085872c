#include "runnel/c_api/consumers.h"

#include <map>
#include <mutex>

#include "runnel/c_api/handles.h"

namespace runnel {
namespace {

struct Index {
  void catch_up(const Graph& graph) {
    for (const int count = graph.node_count(); indexed < count; ++indexed) {
      const Node& node = graph.node(indexed);
      for (int i = 0; i < std::ssize(node.inputs); ++i) consumers[node.inputs[i]].push_back({to_operation(&node), i});
      for (const Node* control : node.control_inputs) {
        consumers[{control, control_slot}].push_back({to_operation(&node), control_slot});
      }
    }
  }

  int indexed = 0;
  std::map<Endpoint, std::vector<TF_Input>> consumers;
};

/// The calls that ask for consumers are given no `TF_Graph` to keep an index in.
struct Indexes {
  static Indexes& instance() {
    static auto* const indexes = new Indexes;  // Never destroyed, since a static object may hold a graph.
    return *indexes;
  }

  std::mutex mutex;
  std::map<const Graph*, Index> by_graph;
};

}  // namespace

std::vector<TF_Input> consumers_of(TF_Output output) {
  const Node* node = to_node(output.oper);
  const std::scoped_lock lock(Indexes::instance().mutex);
  Index& index = Indexes::instance().by_graph[node->graph];
  index.catch_up(*node->graph);
  const auto found = index.consumers.find({node, output.index});
  return found == index.consumers.end() ? std::vector<TF_Input>() : found->second;
}

void forget_consumers(const Graph& graph) {
  const std::scoped_lock lock(Indexes::instance().mutex);
  Indexes::instance().by_graph.erase(&graph);
}

}  // namespace runnel
