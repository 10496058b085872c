#include "runnel/graph/extension.h"

#include <algorithm>

#include "runnel/graph/graph.h"
#include "runnel/graph/op_spec.h"

namespace runnel {
namespace {

// The link is by name, so that it survives copying the nodes or importing them under a prefix.
constexpr std::string_view suffix = "/extended";
constexpr std::string_view mark = "_is_extension";

bool extends(const Node& extension, const Node& node) {
  const auto same_type = [](const ValueInfo& a, const ValueInfo& b) { return a.dtype == b.dtype; };
  return extension.op == node.op && extension.id > node.id && extension.attrs.find(mark) != nullptr &&
         extension.control_inputs == node.control_inputs &&
         std::ranges::mismatch(node.inputs, extension.inputs).in1 == node.inputs.end() &&
         std::ranges::mismatch(node.outputs, extension.outputs, same_type).in1 == node.outputs.end();
}

}  // namespace

NodeSpec start_extension(const Node& node) {
  NodeSpec extension = static_cast<const NodeSpec&>(node);
  extension.name += suffix;
  extension.attrs.set(mark, true);
  extension.attrs.erase("_output_shapes");
  return extension;
}

const Node* extension_of(const Node& node) {
  // The nodes that a partial run adds are in no graph.
  if (!node.op->spec.traits.is_structure || !node.graph) return nullptr;
  const Node* found = node.graph->find(node.name + std::string(suffix));
  return found != nullptr && extends(*found, node) ? found : nullptr;
}

const Node* extended_by(const Node& extension) {
  const std::string_view name = extension.name;
  if (!extension.op->spec.traits.is_structure || !name.ends_with(suffix)) return nullptr;
  const Node* found = extension.graph->find(name.substr(0, name.size() - suffix.size()));
  return found != nullptr && extends(extension, *found) ? found : nullptr;
}

const Node& fullest_form(const Node& node) {
  const Node* form = &node;
  while (const Node* next = extension_of(*form)) form = next;
  return *form;
}

const Node& original_form(const Node& node) {
  const Node* form = &node;
  while (const Node* previous = extended_by(*form)) form = previous;
  return *form;
}

std::map<const Node*, const Node*> extensions_among(std::span<const Node* const> nodes) {
  std::map<std::string_view, const Node*> structures;
  for (const Node* node : nodes) {
    if (node->op->spec.traits.is_structure) structures.emplace(node->name, node);
  }
  std::map<const Node*, const Node*> extensions;
  for (const auto& [name, node] : structures) {
    const auto found = structures.find(node->name + std::string(suffix));
    if (found != structures.end() && extends(*found->second, *node)) extensions.emplace(node, found->second);
  }
  return extensions;
}

}  // namespace runnel
