#pragma once

// Protobuf's text format. Fields that Runnel's schemas lack are skipped.

#include <string>
#include <string_view>

#include "runnel/proto/model.pb.h"

namespace runnel {

struct [[nodiscard]] TextResult {
  explicit operator bool() const { return is_parsed; }

  bool is_parsed = false;
  /// The line and the mistake in it, in brackets after a space. It is empty unless there is one and the input is text.
  std::string mistake;
};

TextResult parse_text(std::string_view text, google::protobuf::Message& message);
/// For a message whose whole schema is known: nothing is skipped.
TextResult parse_exact_text(const std::string& text, google::protobuf::Message& message);
/// False unless the text is a graph with a node or a function.
TextResult parse_text_graph(std::string_view text, proto::GraphDef& graph);
TextResult parse_text_meta_graph(std::string_view text, proto::MetaGraphDef& def);
TextResult parse_text_model(std::string_view text, proto::SavedModel& model);

}  // namespace runnel
