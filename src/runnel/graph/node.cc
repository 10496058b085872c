#include "runnel/graph/node.h"

namespace runnel {

std::string to_string(const Endpoint& endpoint) {
  return endpoint.node ? fmt::format("{}:{}", endpoint.node->name, endpoint.index) : "nothing";
}

std::string describe_node(std::string_view name, const Op& op) {
  return name.empty() ? op.name() : fmt::format("node '{}' ({})", name, op.name());
}

}  // namespace runnel
