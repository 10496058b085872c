#include "names.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <tuple>

namespace runnel::generator {
namespace {

bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

bool is_upper(char c) { return std::isupper(static_cast<unsigned char>(c)) != 0; }
bool is_lower(char c) { return std::islower(static_cast<unsigned char>(c)) != 0; }
bool is_digit(char c) { return std::isdigit(static_cast<unsigned char>(c)) != 0; }

std::string snake_case(std::string name) {
  // Words whose capitals do not mark their parts, and runs of capitals that hide a boundary.
  for (const auto& [from, to] :
       std::initializer_list<std::pair<std::string_view, std::string_view>>{{"MatMul", "Matmul"},
                                                                            {"1D", "1d"},
                                                                            {"2D", "2d"},
                                                                            {"3D", "3d"},
                                                                            {"FFTND", "FFTNd"},
                                                                            {"DTensor", "Dtensor"},
                                                                            {"NGrams", "Ngrams"}}) {
    if (const size_t at = name.find(from); at != std::string::npos) name.replace(at, from.size(), to);
  }
  std::string result;
  for (size_t i = 0; i < name.size(); ++i) {
    const bool follows_word = i > 0 && (is_lower(name[i - 1]) || is_digit(name[i - 1]));
    const bool ends_acronym = i > 0 && is_upper(name[i - 1]) && is_lower(name[i + 1]);
    if (is_upper(name[i]) && (follows_word || ends_acronym)) result += '_';
    result += static_cast<char>(std::tolower(static_cast<unsigned char>(name[i])));
  }
  return result;
}

struct Version {
  std::string family;
  int number = 0;  // 0 if the name has no suffix.
};

Version version_of(const std::string& name) {
  const size_t size = name.size();
  if (size < 3 || !is_digit(name.back()) || (name[size - 2] != 'V' && name[size - 2] != 'v')) return {name};
  return {name.substr(0, size - 2), name.back() - '0'};
}

/// The current version of a family is the one that ranks highest.
auto standing(const Signature& op) {
  // TensorFlow's own gradients still use the first versions of these, and only those have CPU kernels.
  const bool is_unused = is_one_of(op.name, {"Conv2DBackpropFilterV2", "Conv2DBackpropInputV2"});
  const int number = version_of(op.name).number;
  // An op that is spelled "V1" is older than the one with no suffix.
  return std::tuple(op.deprecated_at == 0 && !is_unused, number == 0 ? 1 : number, number == 0);
}

}  // namespace

std::string identifier(std::string_view name) {
  const std::string snake = snake_case(std::string(name));
  // `abort` and `exit` would hide the C library's inside namespace runnel.
  const bool is_taken =
      is_one_of(snake, {"abort",    "and",    "assert", "auto",   "bool",     "break",  "case",  "class",    "const",
                        "default",  "delete", "do",     "double", "else",     "errno",  "exit",  "export",   "float",
                        "for",      "if",     "int",    "linux",  "long",     "new",    "not",   "operator", "or",
                        "register", "return", "short",  "signed", "static",   "stderr", "stdin", "stdout",   "switch",
                        "template", "this",   "union",  "unix",   "unsigned", "using",  "void",  "while",    "xor"});
  return is_taken ? snake + "_" : snake;
}

std::vector<FunctionNames> function_names(std::span<const Signature> ops) {
  std::map<std::string, std::vector<const Signature*>> families;
  for (const Signature& op : ops) families[op.group + "." + version_of(op.name).family].push_back(&op);

  std::vector<FunctionNames> result;
  for (const Signature& op : ops) {
    const auto [family, number] = version_of(op.name);
    const std::vector<const Signature*>& versions = families[op.group + "." + family];
    const Signature* current = std::ranges::max(versions, {}, [](const Signature* other) { return standing(*other); });
    const bool has_v1 =
        std::ranges::any_of(versions, [](const Signature* other) { return other->name.ends_with("V1"); });
    FunctionNames& names = result.emplace_back();
    if (&op == current) names.full.push_back(identifier(family));
    if (number > 0 || (versions.size() > 1 && !has_v1)) {
      names.full.push_back(fmt::format("{}_v{}", snake_case(family), std::max(number, 1)));
    }
    if (number == 0 && op.deprecated_at == 0 && !op.inputs.empty() && op.inputs.size() < current->inputs.size()) {
      names.short_form = identifier(family);
      names.short_form_max_parameters = current->inputs.size() - 1;
    }
  }
  return result;
}

bool is_everyday(std::string_view function) {
  return is_one_of(function, {"batch_matmul", "cast", "einsum", "matmul", "range", "select", "transpose"});
}

}  // namespace runnel::generator
