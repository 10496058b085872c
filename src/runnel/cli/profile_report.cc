#include "runnel/cli/profile_report.h"

#include <algorithm>
#include <span>

#include "runnel/base/error.h"
#include "runnel/cli/measuring.h"

namespace runnel::cli {
namespace {

/// Graphviz gives a meaning to backslashes and to HTML's entities in a label.
std::string label_line(std::string_view text) {
  constexpr size_t width = 64;
  std::string line;
  for (const char letter : printable_name(text, width)) {
    if (letter == '"' || letter == '\\') line += '\\';
    line += letter;
    if (letter == '&') line += "amp;";
  }
  return line + "\\l";
}

std::string label_of(const ProfileRow& row) {
  constexpr size_t max_names = 4;
  const size_t shown = std::min(row.nodes.size(), max_names);
  std::string label = label_line(row.work);
  label += label_line(fmt::format("{} on {}{}", duration_text(row.seconds), row.device,
                                  row.calls == 1 ? "" : fmt::format(", {} calls", row.calls)));
  for (const std::string& name : std::span(row.nodes).first(shown)) label += label_line(name);
  if (shown < row.nodes.size()) label += label_line(fmt::format("and {} more", row.nodes.size() - shown));
  return label;
}

}  // namespace

std::string printable_name(std::string_view name, size_t width) {
  std::string text;
  for (const unsigned char byte : name) {
    text += byte >= ' ' && byte <= '~' ? fmt::format("{:c}", byte) : fmt::format("\\x{:02x}", byte);
  }
  const std::string cut = "...";
  return text.size() <= width ? text : cut + text.substr(text.size() - width + cut.size());
}

std::string plan_graph(const std::vector<ProfileRow>& rows) {
  double longest = 0;
  for (const ProfileRow& row : rows) longest = std::max(longest, row.seconds);
  std::string text = "digraph plan {\n  node [shape=box, style=filled, fontname=sans, fontsize=10];\n";
  for (size_t i = 0; i < rows.size(); ++i) {
    // Hue, saturation and value: from white to orange for the CPU, and to green for a GPU.
    const double saturation = longest > 0 ? 0.7 * rows[i].seconds / longest : 0;
    text += fmt::format("  s{} [label=\"{}\", fillcolor=\"{} {:.2f} 1\"];\n", i, label_of(rows[i]),
                        rows[i].device == "cpu" ? "0.08" : "0.33", saturation);
    for (const int earlier : rows[i].after) text += fmt::format("  s{} -> s{};\n", earlier, i);
  }
  return text + "}\n";
}

}  // namespace runnel::cli
