#pragma once

#include "runnel/formats/messages.h"
#include "runnel/graph/graph.h"

namespace runnel {

void export_node(const Node& node, proto::NodeDef& def);
void export_function(const std::string& name, const Function& function, proto::FunctionDef& def);
/// The library's function of that name. Throws `NotFound`.
void export_function(const std::string& name, const Graph& library, proto::FunctionDef& def);
void export_versions(const Graph& graph, proto::VersionDef& versions);

}  // namespace runnel
