#include "runnel/formats/text_format.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <climits>
#include <string>

#include "runnel/formats/messages.h"

namespace runnel {
namespace {

/// Without one of these, protobuf logs.
class FirstError final : public google::protobuf::io::ErrorCollector {
 public:
  void AddError(int line, int /*column*/, const std::string& message) override {
    if (text.empty()) text = fmt::format(" (line {}: {})", line + 1, message);
  }

  std::string text;
};

bool is_control(unsigned char byte) { return byte < '\t' || (byte > '\r' && byte < ' '); }

constexpr std::string_view any_opening = "[type.googleapis.com/";

/// The length of the string, comment, type name, type URL or single character that `text` starts with.
size_t piece_length(std::string_view text) {
  if (text[0] == '#') return text.find('\n');
  if (text.starts_with("DT_")) return text.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789");
  if (text.starts_with(any_opening)) return std::min(text.find(']'), text.size()) + 1;
  if (text[0] != '"' && text[0] != '\'') return 1;
  size_t at = 1;
  while (at < text.size() && text[at] != text[0]) at += text[at] == '\\' ? 2 : 1;
  return at + 1;
}

/// Respells the two things that the parser cannot skip and the schemas do not name. A ref type becomes that of its
/// elements, and an `Any` that is written out as `[type.googleapis.com/package.Name]` becomes a field `expanded_Name`.
std::string respelled(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  while (!text.empty()) {
    std::string_view piece = text.substr(0, piece_length(text));
    text.remove_prefix(piece.size());
    if (piece.starts_with("DT_") && piece.ends_with("_REF")) piece.remove_suffix(4);
    if (piece.starts_with(any_opening)) {
      result += " expanded_";
      piece.remove_suffix(1);
      piece.remove_prefix(piece.find_last_of("./") + 1);
    }
    result += piece;
  }
  return result;
}

void pack_assets(proto::CollectionDef::AnyList& list) {
  for (proto::CollectionDef::Any& any : *list.mutable_value()) {
    if (!any.has_expanded_assetfiledef()) continue;
    any.set_type_url("type.googleapis.com/tensorflow.AssetFileDef");
    any.set_value(serialize_message(any.expanded_assetfiledef()));
    any.clear_expanded_assetfiledef();
  }
}

void pack_assets(proto::MetaGraphDef& def) {
  for (auto& collection : *def.mutable_collection_def()) {
    if (collection.value().has_any_list()) pack_assets(*collection.mutable_value()->mutable_any_list());
  }
}

TextResult run_parser(const std::string& text, bool skips_unknown_fields, google::protobuf::Message& message) {
  constexpr int deepest_nesting = 100;  // As for binary messages.
  FirstError error;
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.AllowUnknownField(skips_unknown_fields);
  parser.SetRecursionLimit(deepest_nesting);
  if (text.size() <= INT_MAX && parser.ParseFromString(text, &message)) return {.is_parsed = true};
  return {.mistake = std::ranges::any_of(text, is_control) ? "" : error.text};
}

}  // namespace

TextResult parse_text(std::string_view text, google::protobuf::Message& message) {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  return run_parser(respelled(text.substr(text.starts_with(byte_order_mark) ? byte_order_mark.size() : 0)), true,
                    message);
}

TextResult parse_exact_text(const std::string& text, google::protobuf::Message& message) {
  return run_parser(text, false, message);
}

TextResult parse_text_graph(std::string_view text, proto::GraphDef& graph) {
  TextResult result = parse_text(text, graph);
  if (graph.node().empty() && graph.library().function().empty()) result.is_parsed = false;
  return result;
}

TextResult parse_text_meta_graph(std::string_view text, proto::MetaGraphDef& def) {
  TextResult result = parse_text(text, def);
  pack_assets(def);
  return result;
}

TextResult parse_text_model(std::string_view text, proto::SavedModel& model) {
  TextResult result = parse_text(text, model);
  for (proto::MetaGraphDef& def : *model.mutable_meta_graphs()) pack_assets(def);
  return result;
}

}  // namespace runnel
