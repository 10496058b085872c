#pragma once

// TensorFlow 1's control flow, which is spelled out in a graph's own nodes: loops between `Enter` and `Exit`, and
// conditionals between `Switch` and `Merge`.

#include <compare>
#include <deque>
#include <map>
#include <string>
#include <vector>

#include "runnel/graph/graph.h"

namespace runnel {

/// Whether the node is such an op, or its form for refs.
bool is_op_or_ref(const Node& node, std::string_view op);
/// Whether the node is the `Merge` that holds a loop's variable.
bool closes_loop(const Node& node);

/// A frame is known by its first `Enter`. Null is the graph's top level.
using Frame = const Node*;

/// A value is live only if `predicate` sends a `Switch` to this output.
struct Guard {
  Endpoint predicate;
  int output;

  friend bool operator==(const Guard&, const Guard&) = default;
};

/// Says in which loop, and under which conditions, a graph's values exist. The graph may grow meanwhile.
class Frames {
 public:
  explicit Frames(const Graph& graph) : graph_(graph) {}

  /// That of the node's outputs.
  Frame frame_of(const Node& node) { return place_of(node).frame; }
  Frame parent_of(Frame frame) { return frame_of(*frame->inputs[0].node); }
  std::vector<Guard> guards_of(Endpoint value);

 private:
  struct Place {
    Frame frame = nullptr;
    std::vector<Guard> guards;
  };

  const Place& place_of(const Node& node);
  Place place_of_inputs(const Node& node);
  Place find_place(const Node& node);

  const Graph& graph_;
  std::deque<Place> places_;  // By id.
  std::map<std::pair<Frame, std::string>, Frame> children_;
};

}  // namespace runnel
