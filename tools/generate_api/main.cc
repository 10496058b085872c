// Writes the typed API, the registry's table of signatures and a test's call of each function from the `.ops` files.
//
// Usage: generate_api OUTPUT_FOLDER FILE.ops...

#include <algorithm>
#include <fstream>
#include <iterator>
#include <map>

#include "op_writer.h"

namespace runnel::generator {
namespace {

constexpr std::string_view notice = "// Generated from the .ops files by tools/generate_api. Do not edit.\n";

/// The lines by their ops' names, which is the registry's order.
std::map<std::string, std::string> read_lines(std::span<char*> paths) {
  std::map<std::string, std::string> lines;
  for (const char* path : paths) {
    std::ifstream file(path);
    if (!file) throw NotFound("cannot read {}", path);
    for (std::string line; std::getline(file, line);) {
      if (line.empty() || line.starts_with('#')) continue;
      const Signature op = parse_signature(line);
      if (op.group.empty() || op.description.empty()) {
        throw InvalidArgument("{}: {} needs a group and a sentence", path, op.name);
      }
      if (!lines.emplace(op.name, line).second) throw AlreadyExists("{}: {} is declared twice", path, op.name);
    }
  }
  return lines;
}

/// A file that stays as it is keeps its date, and so rebuilds nothing.
void write_if_changed(const std::string& path, const std::string& text) {
  std::ifstream old(path);
  if (std::string(std::istreambuf_iterator<char>(old), {}) == text) return;
  std::ofstream file(path);
  if (!(file << text).flush()) throw Unavailable("cannot write {}", path);
}

std::string signature_table(const std::map<std::string, std::string>& lines) {
  std::string rows;
  for (const auto& [name, line] : lines) rows += fmt::format("    {{\"{}\"sv, {}sv}},\n", name, string_literal(line));
  return fmt::format(
      "{}#include \"runnel/graph/signature_table.h\"\n\nnamespace runnel {{\n\nusing namespace std::literals;\n\n"
      "constexpr SignatureLine lines[] = {{\n{}}};\n\n"
      "std::span<const SignatureLine> signature_lines() {{ return lines; }}\n\n}}  // namespace runnel\n",
      notice, rows);
}

struct Group {
  std::string declarations;
  std::string everyday;
};

std::string header(const std::string& name, const Group& group) {
  const std::string space = name == "runnel" ? name : "runnel::" + name;
  std::string text = fmt::format(
      "{0}#pragma once\n\n#include \"runnel/graph/call.h\"\n\nnamespace {1} {{\n\n{2}}}  // namespace {1}\n", notice,
      space, group.declarations);
  if (!group.everyday.empty()) text += "\nnamespace runnel {\n" + group.everyday + "}  // namespace runnel\n";
  return text;
}

void generate(const std::string& folder, std::span<char*> paths) {
  const std::map<std::string, std::string> lines = read_lines(paths);
  write_if_changed(folder + "/signature_table.cc", signature_table(lines));

  std::vector<Signature> ops;
  ops.reserve(lines.size());
  for (const auto& [name, line] : lines) ops.push_back(parse_signature(line));
  const std::vector<FunctionNames> names = function_names(ops);
  std::map<std::string, Group> groups;
  std::string sample_calls(notice);
  for (int i = 0; i < std::ssize(ops); ++i) {
    Group& group = groups[ops[i].group];
    group.declarations += write_op(ops[i], i, names[i]);
    sample_calls +=
        fmt::format("SAMPLE_CALL(\"{}\", {})\n", ops[i].name, write_sample_call(ops[i], names[i].full.at(0)));
    for (const std::string& name : names[i].full) {
      if (is_everyday(name)) group.everyday += fmt::format("using {}::{};\n", ops[i].group, name);
    }
  }

  std::string all = fmt::format("{}#pragma once\n\n", notice);
  for (const auto& [name, group] : groups) {
    const std::string path = fmt::format("runnel/api/{}.h", name == "runnel" ? "core" : name);
    write_if_changed(fmt::format("{}/{}", folder, path), header(name, group));
    all += fmt::format("#include \"{}\"\n", path);
  }
  write_if_changed(folder + "/runnel/api/all.h", all);
  write_if_changed(folder + "/sample_calls.inc", sample_calls);
}

}  // namespace
}  // namespace runnel::generator

int main(int argc, char** argv) {
  const std::span arguments(argv, argc);
  try {
    if (argc < 3) throw runnel::InvalidArgument("usage: generate_api OUTPUT_FOLDER FILE.ops...");
    runnel::generator::generate(arguments[1], arguments.subspan(2));
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "generate_api: {}\n", error.what());
    return 1;
  }
}
