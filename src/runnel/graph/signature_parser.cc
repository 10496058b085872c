// A line reads: group.Name(input: type, ...) -> (output: type, ...) [attribute: kind ...; ...] flags -- Sentence.

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>

#include "runnel/graph/signature.h"

namespace runnel {
namespace {

class Parser {
 public:
  explicit Parser(std::string_view line) : line_(line), rest_(line) {}

  Signature signature() {
    Signature result;
    result.name = word();
    if (accept(".")) result.group = std::exchange(result.name, word());
    result.inputs = args();
    expect("->");
    result.outputs = args();
    if (accept("[")) result.attrs = items(";", "]", &Parser::attr);
    while (!rest_.empty() && !rest_.starts_with("--")) flag(result);
    if (accept("--")) result.description = rest_;
    for (ArgDef& arg : result.inputs) link(arg, result);
    for (ArgDef& arg : result.outputs) link(arg, result);
    return result;
  }

 private:
  [[noreturn]] void fail(std::string_view wanted) const {
    throw InvalidArgument("expected {} at column {} of the signature: {}", wanted, line_.size() - rest_.size() + 1,
                          line_);
  }

  void advance(size_t count) { rest_.remove_prefix(std::min(rest_.find_first_not_of(' ', count), rest_.size())); }

  bool accept(std::string_view token) {
    if (!rest_.starts_with(token)) return false;
    advance(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail(fmt::format("'{}'", token));
  }

  std::string word() {
    const auto* end = std::ranges::find_if(rest_, [](unsigned char c) { return !std::isalnum(c) && c != '_'; });
    std::string text(rest_.begin(), end);
    if (text.empty()) fail("a name");
    advance(text.size());
    return text;
  }

  template <class T>
  std::vector<T> items(std::string_view separator, std::string_view closer, T (Parser::*item)()) {
    std::vector<T> result;
    while (!accept(closer)) {
      if (!result.empty()) expect(separator);
      result.push_back((this->*item)());
    }
    return result;
  }

  template <class T>
  std::vector<T> list(T (Parser::*item)()) {
    expect("[");
    return items(",", "]", item);
  }

  template <class T>
  T number() {
    T value{};
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc()) fail("a number");
    advance(end - rest_.data());
    return value;
  }

  bool boolean() {
    if (accept("true")) return true;
    expect("false");
    return false;
  }

  std::string quoted() {
    if (!rest_.starts_with('"')) fail("a quoted string");
    std::string text;
    for (size_t i = 1; i < rest_.size(); ++i) {
      char c = rest_[i];
      if (c == '"') {
        advance(i + 1);
        return text;
      }
      if (c == '\\' && i + 1 < rest_.size()) {
        c = rest_[++i];
        if (c == 'n') c = '\n';
        if (c == 't') c = '\t';
      }
      text += c;
    }
    fail("a closing quote");
  }

  DType dtype() {
    const std::optional<DType> parsed = parse_dtype(word());
    if (!parsed) fail("an element type");
    return *parsed;
  }

  int64_t size() { return accept("?") ? unknown : number<int64_t>(); }

  Shape shape() {
    if (accept("?")) return Shape::unknown_rank();
    expect("<");
    return items(",", ">", &Parser::size);
  }

  /// `tensor(uint8, [2], [255, 0])`. No op has a default tensor of another type.
  Tensor bytes() {
    for (const std::string_view token : {"tensor", "(", "uint8", ","}) expect(token);
    const Shape dims = list(&Parser::number<int64_t>);
    expect(",");
    const std::vector<uint8_t> values = list(&Parser::number<uint8_t>);
    expect(")");
    return Tensor::from<uint8_t>(values, dims);
  }

  template <class T>
  AttrValue one_or_list(bool is_list, T (Parser::*item)()) {
    return is_list ? AttrValue(list(item)) : AttrValue((this->*item)());
  }

  AttrValue value(std::string_view element, bool is_list) {
    if (element == "int") return one_or_list(is_list, &Parser::number<int64_t>);
    if (element == "float") return one_or_list(is_list, &Parser::number<float>);
    if (element == "bool") return one_or_list(is_list, &Parser::boolean);
    if (element == "string") return one_or_list(is_list, &Parser::quoted);
    if (element == "type") return one_or_list(is_list, &Parser::dtype);
    if (element == "shape") return one_or_list(is_list, &Parser::shape);
    if (element == "tensor") return one_or_list(is_list, &Parser::bytes);
    fail("no default for a function");
  }

  AttrDef attr() {
    constexpr std::array<std::string_view, 8> kinds{"int",  "float", "bool",   "string",
                                                    "type", "shape", "tensor", "func"};
    AttrDef def{.name = word()};
    expect(":");
    const bool is_list = accept("list(");
    const std::string element = word();
    if (std::ranges::find(kinds, element) == kinds.end()) fail("the kind of an attribute");
    if (is_list) expect(")");
    def.kind = is_list ? "list(" + element + ")" : element;
    while (true) {
      if (accept(">=")) {
        def.minimum = number<int64_t>();
      } else if (accept("in {")) {
        allowed_values(def, element);
      } else {
        break;
      }
    }
    if (accept("=")) def.default_value = value(element, is_list);
    return def;
  }

  void allowed_values(AttrDef& def, std::string_view element) {
    if (element == "string") {
      def.allowed_strings = items(",", "}", &Parser::quoted);
    } else {
      for (const DType allowed : items(",", "}", &Parser::dtype)) def.allowed_types = def.allowed_types | allowed;
    }
  }

  /// The type's name is left in `type_attr` until `link` can tell what it names.
  ArgDef arg() {
    ArgDef def{.name = word()};
    expect(":");
    def.is_ref = accept("ref(");
    def.type_attr = word();
    if (!def.is_ref && accept("*")) {
      def.is_ref = accept("ref(");
      def.count_attr = std::exchange(def.type_attr, word());
    }
    if (def.is_ref) expect(")");
    return def;
  }

  std::vector<ArgDef> args() {
    expect("(");
    return items(",", ")", &Parser::arg);
  }

  void link(ArgDef& arg, const Signature& signature) const {
    const auto has = [&](const std::string& name, std::string_view kind) {
      const auto def = std::ranges::find(signature.attrs, name, &AttrDef::name);
      return def != signature.attrs.end() && def->kind == kind;
    };
    if (!arg.count_attr.empty() && !has(arg.count_attr, "int")) fail("an int attribute called " + arg.count_attr);
    if (has(arg.type_attr, "type")) return;
    const std::string name = std::exchange(arg.type_attr, {});
    if (has(name, "list(type)")) {
      arg.type_list_attr = name;
    } else if (const std::optional<DType> fixed = parse_dtype(name)) {
      arg.dtype = *fixed;
    } else {
      fail("a type attribute called " + name);
    }
  }

  void flag(Signature& signature) {
    if (accept("is_stateful")) {
      signature.is_stateful = true;
    } else if (accept("is_commutative")) {
      signature.is_commutative = true;
    } else if (accept("is_aggregate")) {
      signature.is_aggregate = true;
    } else if (accept("allows_uninitialized_input")) {
      signature.allows_uninitialized_input = true;
    } else if (accept("build_only")) {
      signature.build_only = true;
    } else if (accept("deprecated_at(")) {
      signature.deprecated_at = number<int>();
      expect(")");
    } else {
      fail("a flag, or '--' and a sentence");
    }
  }

  std::string_view line_;
  std::string_view rest_;
};

}  // namespace

Signature parse_signature(std::string_view line) { return Parser(line).signature(); }

}  // namespace runnel
