#include "runnel/autodiff/frames.h"

#include <algorithm>

#include "runnel/autodiff/structure.h"

namespace runnel {

bool is_op_or_ref(const Node& node, std::string_view op) {
  const std::string_view name = node.op->name();
  return name.substr(name.starts_with("Ref") ? 3 : 0) == op;
}

bool closes_loop(const Node& node) {
  return is_op_or_ref(node, "Merge") && std::ranges::any_of(node.inputs, [](Endpoint input) {
           return input.node == nullptr || is_op_or_ref(*input.node, "NextIteration");
         });
}

std::vector<Guard> Frames::guards_of(Endpoint value) {
  std::vector<Guard> guards = place_of(*value.node).guards;
  if (is_op_or_ref(*value.node, "Switch")) guards.push_back({origin(value.node->inputs[1]), value.index});
  return guards;
}

const Frames::Place& Frames::place_of(const Node& node) {
  while (std::ssize(places_) <= node.id) places_.push_back(find_place(graph_.node(static_cast<int>(places_.size()))));
  return places_[node.id];
}

// A Merge needs any one of its inputs, and other nodes need them all.
Frames::Place Frames::place_of_inputs(const Node& node) {
  const bool is_merge = is_op_or_ref(node, "Merge");
  Place place;
  bool is_first = true;
  const auto join = [&](const Node& source, const std::vector<Guard>& guards) {
    if (const Frame frame = frame_of(source)) place.frame = frame;
    if (is_merge && !std::exchange(is_first, false)) {
      std::erase_if(place.guards, [&](const Guard& guard) { return std::ranges::count(guards, guard) == 0; });
      return;
    }
    for (const Guard& guard : guards) {
      if (std::ranges::count(place.guards, guard) == 0) place.guards.push_back(guard);
    }
  };
  for (const Endpoint input : node.inputs) {
    if (input.node != nullptr && input.node->id < node.id) join(*input.node, guards_of(input));
  }
  if (is_merge) return place;
  for (const Node* control : node.control_inputs) join(*control, place_of(*control).guards);
  return place;
}

Frames::Place Frames::find_place(const Node& node) {
  Place place = place_of_inputs(node);
  if (is_op_or_ref(node, "Enter")) {
    place.frame = children_.try_emplace({place.frame, node.attrs.get<std::string>("frame_name")}, &node).first->second;
  } else if (is_op_or_ref(node, "Exit") && place.frame != nullptr) {
    std::erase_if(place.guards, [&](const Guard& guard) { return frame_of(*guard.predicate.node) == place.frame; });
    place.frame = parent_of(place.frame);
  } else if (node.op->name() == "ControlTrigger") {
    place.guards.clear();
  }
  return place;
}

}  // namespace runnel
