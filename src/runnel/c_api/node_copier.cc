#include "runnel/c_api/node_copier.h"

#include "runnel/c_api/handles.h"

namespace runnel {

NodeSpec NodeCopier::translate(const Node& node) const try {
  NodeSpec spec{.name = node.name, .op = node.op, .attrs = node.attrs, .device = node.device};
  spec.inputs.reserve(node.inputs.size());
  for (const Endpoint input : node.inputs) {
    const bool closes_loop = input.node->id > node.id && !replaced_.contains(input);
    spec.inputs.push_back(closes_loop ? Endpoint() : copy_of(input));
  }
  for (const Node* control : node.control_inputs) {
    const auto replacement = replaced_controls_.find(control);
    const Node* source = replacement == replaced_controls_.end() ? &copy_of(*control) : replacement->second;
    if (source) spec.control_inputs.push_back(source);
  }
  return spec;
} catch (...) {
  rethrow_with_context(describe_node(node.name, *node.op));
}

const Node& NodeCopier::add(const Node& original, NodeSpec spec) {
  const Node& copy = target_.add(std::move(spec), Graph::Checks::at_run);
  index_.insert(original.id, static_cast<int>(copies_.size()));
  copies_.emplace_back(&original, &copy);
  return copy;
}

void NodeCopier::close_loops() const {
  for (const auto& [original, copy] : copies_) {
    for (int i = 0; i < std::ssize(copy->inputs); ++i) {
      if (!copy->inputs[i].node) target_.close_loop(*copy, i, copy_of(original->inputs[i]));
    }
  }
}

Endpoint NodeCopier::copy_of(Endpoint original) const {
  const auto replacement = replaced_.find(original);
  return replacement == replaced_.end() ? Endpoint{&copy_of(*original.node), original.index} : replacement->second;
}

const Node& NodeCopier::copy_of(const Node& original) const {
  const std::optional<int> place = index_.find(original.id, [&](int i) { return copies_[i].first == &original; });
  if (!place) throw InvalidArgument("'{}' is needed, but is neither an input nor in the body", original.name);
  return *copies_[*place].second;
}

}  // namespace runnel
