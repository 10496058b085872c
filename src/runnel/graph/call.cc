#include "runnel/graph/call.h"

#include <algorithm>
#include <array>

#include "runnel/graph/function_builder.h"
#include "runnel/graph/scope_settings.h"
#include "runnel/graph/signature_lookup.h"

namespace runnel {
namespace {

using detail::Call;
using detail::Field;
using Kind = Literal::Kind;

[[noreturn]] void throw_two_environments(const AnyOperand& stray) {
  throw InvalidArgument(
      "{} belongs to another graph or eager context than the rest. Make them all in one, for example with "
      "constant(x.scope(), value).",
      stray);
}

void join_environment(Environment*& environment, const AnyOperand& operand) {
  if (environment && environment != &operand.environment() &&
      &current_environment(*environment) != &current_environment(operand.environment())) {
    throw_two_environments(operand);
  }
  environment = &operand.environment();
}

Results apply_in(Environment& environment, const Op& op, std::span<const AnyOperand> inputs, Attrs attrs) {
  if (const ScopeSettings* settings = scope_settings(environment)) settings->fill_seeds(op, inputs, attrs);
  return environment.apply(op, inputs, std::move(attrs));
}

AnyOperand read(const Literal& variable) {
  const HoldEveryExactName hold;
  return variable.read();
}

/// A literal whose variables have been read, so that its type and environment can be seen. It has `items` only if it is
/// a list that holds an operand or a tensor, and so has to be packed by an op.
struct Value {
  explicit Value(const Literal& given) : literal(given) {
    if (given.kind() == Kind::operand || given.kind() == Kind::readable) {
      operand = given.kind() == Kind::operand ? given.operand() : read(given);
      fixed_dtype = operand.dtype();
    } else if (given.kind() == Kind::tensor) {
      if (!given.tensor().valid()) throw InvalidArgument("the tensor is empty: it was never given a value");
      fixed_dtype = given.tensor().dtype();
    } else if (!survey_plain(given)) {
      for (size_t i = 0; i < given.length(); ++i) {
        const Value& item = items.emplace_back(given.item(i));
        if (fixed_dtype == DType::invalid) fixed_dtype = item.fixed_dtype;
      }
    }
  }

  /// Gathers the literals' own type, and gives false on meeting anything else.
  bool survey_plain(const Literal& part) {
    if (part.kind() == Kind::operand || part.kind() == Kind::readable || part.kind() == Kind::tensor) return false;
    own_dtype = detail::promote(own_dtype, part.dtype());
    for (size_t i = 0; part.kind() == Kind::list && i < part.length(); ++i) {
      if (!survey_plain(part.item(i))) return false;
    }
    return true;
  }

  void find_environment(Environment*& environment) const {
    if (operand.valid()) join_environment(environment, operand);
    for (const Value& item : items) item.find_environment(environment);
  }

  /// Only literals take on `dtype`. Whoever uses the result checks the rest.
  AnyOperand build(Environment& environment, DType dtype) const {
    if (operand.valid()) return operand;
    if (literal.kind() == Kind::tensor) return environment.constant(literal.tensor());
    if (items.empty()) return environment.constant(to_tensor(literal, dtype));
    std::vector<AnyOperand> parts;
    parts.reserve(items.size());
    for (const Value& item : items) {
      const HoldExactName hold(environment);
      parts.push_back(item.build(environment, fixed_dtype));
    }
    return environment.apply(op_named("Pack"), parts, {}).outputs[0];
  }

  Literal literal;
  AnyOperand operand;
  std::vector<Value> items;
  DType fixed_dtype = DType::invalid;
  DType own_dtype = DType::invalid;
};

/// Runs `body`, and names the input in what it throws.
template <class Body>
void about(const Signature& signature, const ArgDef& arg, const Body& body) {
  try {
    body();
  } catch (const Error&) {
    rethrow_with_context(fmt::format("input '{}' of {}", arg.name, signature.name));
  }
}

/// Turns what was written for an op's inputs into a flat list of operands.
class InputBuilder {
 public:
  InputBuilder(const Signature& signature, const Call& call) : signature_(signature), environment_(call.environment) {
    inputs_.reserve(call.inputs.size());
    const ArgDef* arg = signature.inputs.data();
    for (const Literal& literal : call.inputs) {
      about(signature, *arg, [&] { add(*arg, literal); });
      ++arg;
    }
    if (!environment_) environment_ = &default_environment();
  }

  Environment& environment() const { return *environment_; }

  /// Also sets the attributes that give the lists' lengths.
  std::vector<AnyOperand> build(Attrs& attrs) const {
    const HoldExactName hold(*environment_);
    std::vector<AnyOperand> operands;
    operands.reserve(inputs_.size());
    for (const ArgDef& arg : signature_.inputs) {
      const size_t first = operands.size();
      about(signature_, arg, [&] {
        while (operands.size() < inputs_.size() && inputs_[operands.size()].arg == &arg) {
          const Input& input = inputs_[operands.size()];
          operands.push_back(input.value.build(*environment_, dtype_for(input)));
        }
        if (is_list(arg)) set_length(arg, std::span(operands).subspan(first), attrs);
      });
    }
    return operands;
  }

 private:
  struct Input {
    const ArgDef* arg;
    Value value;
  };

  void add(const ArgDef& arg, const Literal& literal) {
    if (is_list(arg) && literal.kind() != Kind::list) throw InvalidArgument("it is a list. Put it in braces.");
    for (size_t i = 0; i < (is_list(arg) ? literal.length() : 1); ++i) {
      inputs_.push_back({&arg, Value(is_list(arg) ? literal.item(i) : literal)});
      inputs_.back().value.find_environment(environment_);
    }
  }

  DType dtype_for(const Input& input) const {
    const ArgDef& arg = *input.arg;
    if (input.value.fixed_dtype != DType::invalid) return input.value.fixed_dtype;
    if (arg.dtype != DType::invalid) return arg.dtype;
    DType own = input.value.own_dtype;
    for (const Input& other : inputs_) {
      if (arg.type_attr.empty() || other.arg->type_attr != arg.type_attr) continue;
      if (other.value.fixed_dtype != DType::invalid) return other.value.fixed_dtype;
      own = detail::promote(own, other.value.own_dtype);
    }
    const std::string& attr = arg.type_attr.empty() ? arg.type_list_attr : arg.type_attr;
    const DTypeSet allowed = attr_def(signature_, attr).allowed_types;
    const DType dtype = detail::literal_dtype(own, allowed);
    if (dtype == DType::invalid) throw InvalidArgument("it is {}, but must be one of {}", own, allowed);
    return dtype;
  }

  void set_length(const ArgDef& arg, std::span<const AnyOperand> list, Attrs& attrs) const {
    if (arg.count_attr.empty()) {
      std::vector<DType> dtypes;
      for (const AnyOperand& operand : list) dtypes.push_back(operand.dtype());
      // Where two lists share their types, the first sets them and the op checks the second.
      if (!attrs.find(arg.type_list_attr)) attrs.set(arg.type_list_attr, std::move(dtypes));
      return;
    }
    const int64_t length = std::ssize(list);
    const int64_t minimum = attr_def(signature_, arg.count_attr).minimum.value_or(0);
    if (length < minimum) throw InvalidArgument("it needs at least {} tensors, but has {}", minimum, length);
    if (const int64_t other = attrs.get_or(arg.count_attr, length); other != length) {
      throw InvalidArgument("it has {} tensors, but must be as long as an earlier list of {}", length, other);
    }
    attrs.set(arg.count_attr, length);
  }

  const Signature& signature_;
  Environment* environment_;
  std::vector<Input> inputs_;
};

template <class T>
AttrValue read_field(const void* field, bool is_list) {
  return is_list ? AttrValue(*static_cast<const std::vector<T>*>(field)) : AttrValue(*static_cast<const T*>(field));
}

AttrValue field_value(const void* field, std::string_view kind) {
  constexpr std::string_view list_prefix = "list(";
  const bool list = kind.starts_with(list_prefix);
  if (list) kind.remove_prefix(list_prefix.size());
  if (kind.starts_with("bool")) return read_field<bool>(field, list);
  if (kind.starts_with("int")) return read_field<int64_t>(field, list);
  if (kind.starts_with("type")) return read_field<DType>(field, list);
  if (kind.starts_with("string")) return read_field<std::string>(field, list);
  if (kind.starts_with("float")) return read_field<float>(field, list);
  if (kind.starts_with("shape")) return read_field<Shape>(field, list);
  if (kind.starts_with("tensor")) return read_field<Tensor>(field, list);
  return read_field<FunctionName>(field, list);
}

/// Settles the commonest fields without making an `AttrValue`.
template <class T>
bool is_default(const AttrDef& def, const Field& field) {
  const T* fallback = def.default_value ? def.default_value->as<T>() : nullptr;
  return fallback && *fallback == *static_cast<const T*>(field.value);
}

/// The fields that differ from their defaults.
Attrs attrs_of(const Signature& signature, std::initializer_list<Field> fields) {
  Attrs attrs;
  for (const Field& field : fields) {
    const AttrDef& def = signature.attrs[field.attr];
    if (is_default<bool>(def, field) || is_default<int64_t>(def, field)) continue;
    AttrValue value = field_value(field.value, def.kind);
    if (const DType* dtype = value.as<DType>(); dtype && *dtype == DType::invalid) {
      if (field.template_argument == DType::invalid) continue;
      value = field.template_argument;
    } else if (dtype && field.template_argument != DType::invalid && field.template_argument != *dtype) {
      throw InvalidArgument(
          "attribute '{}' of {} is {}, but the function's template argument is {}. Pass Any as that argument to choose "
          "the type at run time.",
          def.name, signature.name, *dtype, field.template_argument);
    }
    if (!def.default_value || value != *def.default_value) attrs.set(def.name, std::move(value));
  }
  return attrs;
}

constexpr size_t max_simple_inputs = 4;

/// The operand that decides a simple call's environment and its numbers' type, or null if the call is not simple.
/// A simple call has a few inputs, each an operand of that environment or a number that shares that operand's type.
/// It is the usual kind, and needs none of `InputBuilder`'s allocations.
const AnyOperand* simple_call_leader(const Signature& signature, std::span<const Literal> inputs) {
  const auto first = std::ranges::find(inputs, Kind::operand, &Literal::kind);
  if (first == inputs.end() || inputs.size() > max_simple_inputs || !first->operand().valid()) return nullptr;
  const AnyOperand& leader = first->operand();
  const std::string& leader_type = signature.inputs[first - inputs.begin()].type_attr;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Literal& input = inputs[i];
    const ArgDef& arg = signature.inputs[i];
    const bool is_number = input.kind() == Kind::integer || input.kind() == Kind::real;
    const bool is_simple = is_number ? !leader_type.empty() && arg.type_attr == leader_type
                                     : input.kind() == Kind::operand && input.operand().valid() &&
                                           &input.operand().environment() == &leader.environment();
    if (!is_simple || is_list(arg)) return nullptr;
  }
  return &leader;
}

Results apply_simple(const Op& op, std::span<const Literal> inputs, const AnyOperand& leader, Attrs attrs) {
  Environment& environment = leader.environment();
  std::array<AnyOperand, max_simple_inputs> operands;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].kind() == Kind::operand) {
      operands[i] = inputs[i].operand();
      continue;
    }
    const HoldExactName hold(environment);
    about(op.signature, op.signature.inputs[i],
          [&] { operands[i] = environment.constant(to_tensor(inputs[i], leader.dtype())); });
  }
  return apply_in(environment, op, std::span(operands).first(inputs.size()), std::move(attrs));
}

/// `kept_attrs`, unless it is null, is given a copy of the attributes.
Results perform(const Op& op, const Call& call, Attrs* kept_attrs = nullptr) {
  Attrs attrs = attrs_of(op.signature, call.fields);
  if (const AnyOperand* leader = simple_call_leader(op.signature, call.inputs)) {
    if (kept_attrs) *kept_attrs = attrs;
    return apply_simple(op, call.inputs, *leader, std::move(attrs));
  }
  const InputBuilder builder(op.signature, call);
  const std::vector<AnyOperand> inputs = builder.build(attrs);
  if (kept_attrs) *kept_attrs = attrs;
  return apply_in(builder.environment(), op, inputs, std::move(attrs));
}

int64_t output_length(const Signature& signature, const ArgDef& arg, const Attrs& attrs) {
  if (!is_list(arg)) return 1;
  const AttrDef& def = attr_def(signature, length_attr(arg));
  const AttrValue& value = attrs.find(def.name) || !def.default_value ? attrs.at(def.name) : *def.default_value;
  return arg.count_attr.empty() ? std::ssize(*value.as<std::vector<DType>>()) : *value.as<int64_t>();
}

Results apply_named(Environment* environment, std::string_view name, std::span<const AnyOperand> inputs, Attrs attrs) {
  const Op& op = op_named(name);
  try {
    for (const AnyOperand& input : inputs) join_environment(environment, input);
  } catch (const Error&) {
    rethrow_with_context(fmt::format("an input of {}", name));
  }
  return apply_in(environment ? *environment : default_environment(), op, inputs, std::move(attrs));
}

}  // namespace

Results apply_op(std::string_view name, std::span<const AnyOperand> inputs, Attrs attrs) {
  return apply_named(nullptr, name, inputs, std::move(attrs));
}

Results apply_op(std::string_view name, std::initializer_list<AnyOperand> inputs, Attrs attrs) {
  return apply_named(nullptr, name, {inputs.begin(), inputs.size()}, std::move(attrs));
}

Results apply_op(Scope scope, std::string_view name, std::span<const AnyOperand> inputs, Attrs attrs) {
  return apply_named(&scope.environment(), name, inputs, std::move(attrs));
}

namespace detail {

Operation call_for_operation(const Call& call) { return perform(op_at(call.op), call).operation; }

AnyOperand call_for_output(const Call& call) { return std::move(perform(op_at(call.op), call).outputs[0]); }

std::vector<std::vector<AnyOperand>> call_for_outputs(const Call& call) {
  const Op& op = op_at(call.op);
  Attrs attrs;
  Results results = perform(op, call, &attrs);
  std::vector<std::vector<AnyOperand>> outputs;
  auto next = std::make_move_iterator(results.outputs.begin());
  for (const ArgDef& arg : op.signature.outputs) {
    const int64_t length = output_length(op.signature, arg, attrs);
    outputs.emplace_back(next, next + length);
    next += length;
  }
  return outputs;
}

AnyOperand to_operand(const Literal& value, DType dtype, Environment* environment) {
  const Value whole(value);
  whole.find_environment(environment);
  AnyOperand operand = whole.build(environment ? *environment : default_environment(),
                                   dtype == DType::invalid ? literal_dtype(whole.own_dtype, {}) : dtype);
  if (dtype != DType::invalid && operand.dtype() != dtype) {
    throw InvalidArgument("{} is not of type {}. Convert it with cast.", operand, dtype);
  }
  return operand;
}

}  // namespace detail
}  // namespace runnel
