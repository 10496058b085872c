#pragma once

// Protobuf's text format. Fields that Runnel's schemas lack are skipped.

#include <string_view>

#include "runnel/proto/model.pb.h"

namespace runnel {

[[nodiscard]] bool parse_text(std::string_view text, google::protobuf::Message& message);
/// False unless the text is a graph with a node or a function.
[[nodiscard]] bool parse_text_graph(std::string_view text, proto::GraphDef& graph);
[[nodiscard]] bool parse_text_meta_graph(std::string_view text, proto::MetaGraphDef& def);
[[nodiscard]] bool parse_text_model(std::string_view text, proto::SavedModel& model);

}  // namespace runnel
