#pragma once

// A gradient needs values from inside a call, a branch or a loop, and a finished node cannot be given more outputs. So
// another node *extends* it: one of the same op, whose inputs and outputs start with the original's. A run that needs
// the extension runs it in the original's place, so nothing inside happens twice. An extension can be extended in turn.

#include <map>
#include <span>

#include "runnel/graph/node.h"

namespace runnel {

/// Starts the extension of `node` as a copy of it.
NodeSpec start_extension(const Node& node);
/// Null if the node has none.
const Node* extension_of(const Node& node);
/// Null unless the node is an extension.
const Node* extended_by(const Node& extension);
/// The last of a node's extensions, or the node itself.
const Node& fullest_form(const Node& node);
/// The node at the start of that chain.
const Node& original_form(const Node& node);
/// Gives each of `nodes` its extension, if that is among them too. They may be copies, which no graph holds.
std::map<const Node*, const Node*> extensions_among(std::span<const Node* const> nodes);

}  // namespace runnel
