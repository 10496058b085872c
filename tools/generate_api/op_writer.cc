#include "op_writer.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "runnel/graph/signature_lookup.h"

namespace runnel::generator {
namespace {

using Texts = std::vector<std::string>;

std::string joined(const Texts& parts) {
  std::string text;
  for (const std::string& part : parts) text.append(text.empty() ? "" : ", ").append(part);
  return text;
}

std::string element_type(DType dtype) {
  static const std::map<DType, std::string> special{{DType::float32, "float"},
                                                    {DType::float64, "double"},
                                                    {DType::float16, "Half"},
                                                    {DType::bfloat16, "BFloat16"},
                                                    {DType::boolean, "bool"},
                                                    {DType::string, "std::string"},
                                                    {DType::resource, "Resource"},
                                                    {DType::variant, "Variant"},
                                                    {DType::qint8, "QInt8"},
                                                    {DType::quint8, "QUInt8"},
                                                    {DType::qint16, "QInt16"},
                                                    {DType::quint16, "QUInt16"},
                                                    {DType::qint32, "QInt32"},
                                                    {DType::complex64, "std::complex<float>"},
                                                    {DType::complex128, "std::complex<double>"}};
  if (integers.contains(dtype)) return to_string(dtype) + "_t";
  return special.contains(dtype) ? special.at(dtype) : "Any";
}

/// A `detail::TypeMask`.
std::string mask_of(DTypeSet dtypes) {
  uint32_t mask = 0;
  for (int number = 0; number < std::numeric_limits<uint32_t>::digits; ++number) {
    if (dtypes.contains(static_cast<DType>(number))) mask |= uint32_t{1} << number;
  }
  return fmt::format("{:#x}", mask);
}

std::string field_type(const std::string& kind) {
  static const std::map<std::string, std::string> types{
      {"int", "int64_t"}, {"float", "float"}, {"bool", "bool"},     {"string", "std::string"},
      {"type", "DType"},  {"shape", "Shape"}, {"tensor", "Tensor"}, {"func", "FunctionName"}};
  const size_t open = kind.find('(');
  if (open == std::string::npos) return types.at(kind);
  return "std::vector<" + types.at(kind.substr(open + 1, kind.size() - open - 2)) + ">";
}

/// Writes an attribute's default as a C++ initializer.
struct Initializer {
  std::string operator()(int64_t value) const { return std::to_string(value); }
  std::string operator()(bool value) const { return value ? "true" : "false"; }
  std::string operator()(float value) const {
    if (std::isinf(value)) return fmt::format("{}std::numeric_limits<float>::infinity()", value < 0 ? "-" : "");
    return fmt::format("{}{}F", value, value == std::trunc(value) ? ".0" : "");
  }
  std::string operator()(const std::string& value) const { return value.empty() ? "{}" : string_literal(value); }
  std::string operator()(DType value) const {
    return "DType::" + (value == DType::boolean ? "boolean" : to_string(value));
  }
  std::string operator()(const Shape& value) const {
    return value.has_rank() ? "Shape" + (*this)(std::vector(value.begin(), value.end())) : "Shape::unknown_rank()";
  }
  std::string operator()(const Tensor& value) const {
    const Dims elements = value.as_indices();
    return fmt::format("runnel::tensor<{}>({}, {})", element_type(value.dtype()),
                       (*this)(std::vector(elements.begin(), elements.end())), (*this)(value.shape()));
  }
  std::string operator()(const FunctionName& value) const { return "{" + string_literal(value.name) + "}"; }
  template <class T>
  std::string operator()(const std::vector<T>& values) const {
    Texts parts;
    for (const T& value : values) parts.push_back((*this)(value));
    return "{" + joined(parts) + "}";
  }
};

bool uses(const std::vector<ArgDef>& args, const AttrDef& attr) {
  return std::ranges::any_of(args, [&](const ArgDef& arg) {
    return arg.type_attr == attr.name || arg.count_attr == attr.name || arg.type_list_attr == attr.name;
  });
}

/// The template parameter for a type attribute.
std::string type_parameter(const std::string& attr) { return "Type_" + attr; }
/// The template parameter for an input.
std::string input_parameter(const ArgDef& input) { return "Arg_" + input.name; }

/// One of an op's overloads.
struct Form {
  std::string name;
  bool takes_scope = false;
  bool takes_attrs = true;
  const ArgDef* braced_list = nullptr;  // The input that is an `initializer_list`, so that its type is deduced.
};

class OpWriter {
 public:
  OpWriter(const Signature& op, int index) : op_(op), index_(index) {
    for (const AttrDef& attr : op.attrs) {
      if (!uses(op.inputs, attr)) fields_.push_back(&attr);
      if (attr.kind == "type" && uses(op.outputs, attr)) output_types_.push_back(type_parameter(attr.name));
    }
  }

  std::string write(const FunctionNames& names) const {
    std::string text = attrs_struct() + outputs_struct();
    for (const std::string& name : names.full) text += overloads({.name = name});
    if (!names.short_form.empty()) {
      const bool attrs_fit = op_.inputs.size() < names.short_form_max_parameters;
      if (attrs_fit || !needs_attrs()) text += overloads({.name = names.short_form, .takes_attrs = attrs_fit});
    }
    return text;
  }

  std::string sample_call(const std::string& name) const {
    Texts types;
    for (const AttrDef* field : fields_) {
      if (is_chosen_type(*field)) types.emplace_back("Any");
    }
    Texts arguments;
    for (const ArgDef& input : op_.inputs) arguments.emplace_back(is_list(input) ? "list" : "x");
    if (!fields_.empty()) arguments.push_back(fmt::format("given<{}::{}Attrs>()", op_.group, op_.name));
    return fmt::format("{}::{}{}({})", op_.group, name, types.empty() ? "" : "<" + joined(types) + ">",
                       joined(arguments));
  }

 private:
  /// An output's type that no input implies is a leading template argument.
  bool is_chosen_type(const AttrDef& attr) const {
    return attr.kind == "type" && uses(op_.outputs, attr) && !uses(op_.inputs, attr);
  }
  bool is_required(const AttrDef& attr) const { return !attr.default_value && !is_chosen_type(attr); }
  bool needs_attrs() const {
    return std::ranges::any_of(fields_, [&](const AttrDef* field) { return is_required(*field); });
  }

  std::string field_default(const AttrDef& attr) const {
    if (is_chosen_type(attr)) return "DType::invalid";
    if (!attr.default_value) return fmt::format("detail::required<{}>()", field_type(attr.kind));
    return std::visit(Initializer(), attr.default_value->storage());
  }

  std::string field_comment(const AttrDef& attr) const {
    if (is_chosen_type(attr)) return "  // For when the template argument is `Any`.";
    return attr.allowed_strings.empty() ? "" : "  // One of " + to_string(AttrValue(attr.allowed_strings)) + ".";
  }

  std::string attrs_struct() const {
    if (fields_.empty()) return "";
    std::string text = fmt::format("struct {}Attrs {{\n", op_.name);
    for (const AttrDef* field : fields_) {
      text += fmt::format("  {} {} = {};{}\n", field_type(field->kind), identifier(field->name), field_default(*field),
                          field_comment(*field));
    }
    return text + "};\n\n";
  }

  static std::string output_element(const ArgDef& output) {
    return output.type_attr.empty() ? element_type(output.dtype) : type_parameter(output.type_attr);
  }
  static std::string output_type(const ArgDef& output) {
    const std::string operand = "Operand<" + output_element(output) + ">";
    return is_list(output) ? "std::vector<" + operand + ">" : operand;
  }

  std::string outputs_struct() const {
    if (op_.outputs.size() < 2) return "";
    Texts parameters;
    for (const std::string& type : output_types_) parameters.push_back("class " + type);
    std::string text = parameters.empty() ? "" : "template <" + joined(parameters) + ">\n";
    text += fmt::format("struct {}Outputs {{\n", op_.name);
    for (const ArgDef& output : op_.outputs) {
      text += fmt::format("  {} {};\n", output_type(output), identifier(output.name));
    }
    return text + "};\n\n";
  }

  std::string result_type() const {
    if (op_.outputs.empty()) return "Operation";
    if (op_.outputs.size() == 1) return output_type(op_.outputs[0]);
    return op_.name + "Outputs" + (output_types_.empty() ? "" : "<" + joined(output_types_) + ">");
  }

  std::string overloads(Form form) const {
    std::string text = comment() + function(form);
    const auto typed_list = std::ranges::find_if(op_.inputs, [&](const ArgDef& input) {
      return !input.count_attr.empty() && std::ranges::count(output_types_, type_parameter(input.type_attr)) > 0;
    });
    form.takes_scope = op_.inputs.empty();
    if (typed_list != op_.inputs.end()) form.braced_list = &*typed_list;
    if (form.takes_scope || form.braced_list) text += function(form);
    return text + "\n";
  }

  std::string comment() const {
    std::string text = fmt::format("/// {}\n///\n/// The op `{}`.", op_.description, op_.name);
    for (const AttrDef& attr : op_.attrs) {
      if (!attr.allowed_types.empty()) text += fmt::format(" `{}` is one of {}.", attr.name, attr.allowed_types);
    }
    return text + "\n";
  }

  /// The types that the caller chooses, the inputs' types, and last what is worked out from those and checked.
  Texts template_parameters() const {
    Texts parameters;
    for (const AttrDef* field : fields_) {
      if (!is_chosen_type(*field)) continue;
      const auto& fallback = field->default_value;
      parameters.push_back(fmt::format("detail::AllowedType<{}> {}{}", mask_of(field->allowed_types),
                                       type_parameter(field->name),
                                       fallback ? " = " + element_type(*fallback->as<DType>()) : ""));
    }
    for (const ArgDef& input : op_.inputs) parameters.push_back("class " + input_parameter(input) + " = Literal");
    for (const AttrDef& attr : op_.attrs) {
      if (attr.kind != "type" || !uses(op_.inputs, attr)) continue;
      Texts arguments{mask_of(attr.allowed_types)};
      for (const ArgDef& input : op_.inputs) {
        if (input.type_attr == attr.name) arguments.push_back(input_parameter(input));
      }
      parameters.push_back(fmt::format("class {} = detail::Shared<{}>", type_parameter(attr.name), joined(arguments)));
    }
    for (const ArgDef& input : op_.inputs) {
      if (input.dtype == DType::invalid) continue;
      parameters.push_back(fmt::format("class = detail::Shared<{}, {}>", mask_of(input.dtype), input_parameter(input)));
    }
    return parameters;
  }

  std::string function(const Form& form) const {
    Texts templates = template_parameters();
    Texts parameters;
    if (form.takes_scope) parameters.emplace_back("Scope scope");
    for (const ArgDef& input : op_.inputs) {
      const std::string type = input_parameter(input);
      const bool is_braced = &input == form.braced_list;
      parameters.push_back((is_braced ? "std::initializer_list<" + type + "> " : "const " + type + "& ") +
                           identifier(input.name));
      if (!is_list(input)) continue;
      // With no default, braces of mixed types fall to the other overload.
      std::ranges::replace(templates, "class " + type + " = Literal",
                           is_braced ? "class " + type : "detail::InputList " + type + " = Literal");
    }
    std::string body;
    if (!fields_.empty() && form.takes_attrs) {
      parameters.push_back(fmt::format("const {}Attrs& attrs{}", op_.name, needs_attrs() ? "" : " = {}"));
    } else if (!fields_.empty()) {
      body = fmt::format("  const {}Attrs attrs;\n", op_.name);
    }
    return fmt::format("{}{} {}({}) {{\n{}{}}}\n",
                       templates.empty() ? "inline " : "template <" + joined(templates) + ">\n", result_type(),
                       form.name, joined(parameters), body, statements(form));
  }

  /// The initializer of a `detail::Call`.
  std::string call(const Form& form) const {
    Texts inputs;
    for (const ArgDef& input : op_.inputs) {
      const std::string name = identifier(input.name);
      inputs.push_back(&input == form.braced_list ? fmt::format("std::span({0}.begin(), {0}.size())", name) : name);
    }
    Texts fields;
    for (const AttrDef* field : fields_) {
      fields.push_back(fmt::format("{{{}, &attrs.{}{}}}", field - op_.attrs.data(), identifier(field->name),
                                   is_chosen_type(*field) ? ", dtype_of<" + type_parameter(field->name) + ">" : ""));
    }
    return fmt::format("{{{}, {{{}}}, {{{}}}{}}}", index_, joined(inputs), joined(fields),
                       form.takes_scope ? ", &scope.environment()" : "");
  }

  std::string statements(const Form& form) const {
    if (op_.outputs.empty()) return fmt::format("  return detail::call_for_operation({});\n", call(form));
    if (op_.outputs.size() == 1 && !is_list(op_.outputs[0])) {
      return fmt::format("  return {}(detail::call_for_output({}));\n", result_type(), call(form));
    }
    Texts results;
    for (const ArgDef& output : op_.outputs) {
      results.push_back(is_list(output)
                            ? fmt::format("detail::typed_list<{}>(made[{}])", output_element(output), results.size())
                            : fmt::format("{}(made[{}][0])", output_type(output), results.size()));
    }
    return fmt::format("  const auto made = detail::call_for_outputs({});\n  return {};\n", call(form),
                       results.size() == 1 ? results[0] : "{" + joined(results) + "}");
  }

  const Signature& op_;
  int index_;
  std::vector<const AttrDef*> fields_;  // The attributes that inputs do not imply.
  Texts output_types_;
};

}  // namespace

std::string write_op(const Signature& op, int index, const FunctionNames& names) {
  return OpWriter(op, index).write(names);
}

std::string write_sample_call(const Signature& op, const std::string& name) {
  return OpWriter(op, 0).sample_call(name);
}

std::string string_literal(std::string_view text) { return fmt::format("{:?}", text); }

}  // namespace runnel::generator
