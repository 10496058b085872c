#include "runnel/graph/signature.h"

#include <algorithm>
#include <functional>

#include "runnel/graph/signature_lookup.h"

namespace runnel {
namespace {

// Far above any real graph's, and low enough that a corrupt count cannot exhaust memory.
constexpr int64_t max_list_length = int64_t{1} << 20;

DType arg_dtype(const ArgDef& arg, int64_t position, const Attrs& attrs) {
  if (!arg.type_attr.empty()) return attrs.get<DType>(arg.type_attr);
  return arg.type_list_attr.empty() ? arg.dtype : attrs.get<std::vector<DType>>(arg.type_list_attr)[position];
}

/// Nothing unless the value is a list.
std::optional<int64_t> list_length(const AttrValue& value) {
  return std::visit(
      []<class T>(const T& held) -> std::optional<int64_t> {
        if constexpr (requires { held.capacity(); } && !std::is_same_v<T, std::string>) return std::ssize(held);
        return std::nullopt;
      },
      value.storage());
}

/// The elements of a `T` or of a list of them. Empty for any other kind.
template <class T>
std::span<const T> elements_of(const AttrValue& value) {
  if (const T* one = value.as<T>()) return {one, 1};
  if (const auto* list = value.as<std::vector<T>>()) return *list;
  return {};
}

template <class... T>
std::optional<AttrValue> empty_list_among(std::string_view kind) {
  for (const AttrValue& list : {AttrValue(std::vector<T>())...}) {
    if (list.kind() == kind) return list;
  }
  return std::nullopt;
}

void check_kinds(const Signature& signature, Attrs& attrs) {
  for (const AttrDef& def : signature.attrs) {
    const AttrValue* value = attrs.find(def.name);
    if (!value || value->kind() == def.kind) continue;
    // A file does not say what an empty list is a list of.
    const auto empty =
        empty_list_among<int64_t, float, bool, std::string, DType, Shape, Tensor, FunctionName>(def.kind);
    if (!empty || list_length(*value) != 0) {
      throw InvalidArgument("attribute '{}' must be of kind {}, but is the {} {}", def.name, def.kind, value->kind(),
                            *value);
    }
    attrs.set(def.name, *empty);
  }
}

template <class Range, class Text>
std::string joined(const Range& items, Text text_of) {
  std::string text;
  for (const auto& item : items) text.append(text.empty() ? "" : ", ").append(text_of(item));
  return text;
}

std::vector<std::string> unknown_lengths(const Signature& signature, const Attrs& attrs) {
  std::vector<std::string> names;
  for (const ArgDef& arg : signature.inputs) {
    const std::string& name = length_attr(arg);
    if (!name.empty() && !attrs.find(name) && std::ranges::count(names, name) == 0) names.push_back(name);
  }
  return names;
}

/// Checks the number of inputs, and gives the length of the lists that `attrs` do not size.
int64_t open_length(const Signature& signature, int64_t input_count, Attrs& attrs) {
  if (const std::vector<std::string> names = unknown_lengths(signature, attrs); names.size() > 1) {
    for (const std::string& name : names) {
      if (const auto& fallback = attr_def(signature, name).default_value) attrs.set(name, *fallback);
    }
    if (const std::vector<std::string> left = unknown_lengths(signature, attrs); left.size() > 1) {
      throw InvalidArgument("cannot tell how {} inputs divide among several lists. Set attributes {}.", input_count,
                            joined(left, std::identity()));
    }
  }
  int64_t sized = 0;
  int64_t open_lists = 0;
  for (const ArgDef& arg : signature.inputs) {
    if (!is_list(arg) || attrs.find(length_attr(arg))) {
      sized += length_of(arg, attrs);
    } else {
      ++open_lists;
    }
  }
  const int64_t spare = input_count - sized;
  if (open_lists == 0 ? spare == 0 : spare >= 0 && spare % open_lists == 0) return spare / std::max(open_lists, 1L);
  const std::string names = joined(signature.inputs, [](const ArgDef& arg) { return arg.name; });
  if (open_lists == 0) throw InvalidArgument("it takes {} inputs ({}), but was given {}", sized, names, input_count);
  throw InvalidArgument("it takes {} single inputs and {} lists of one length ({}), but was given {} tensors", sized,
                        open_lists, names, input_count);
}

/// Walks the inputs, taking from their types what the attributes leave open and checking the rest.
class InputBinder {
 public:
  InputBinder(const Signature& signature, Attrs& attrs) : signature_(signature), attrs_(attrs) {}

  void bind(std::span<const ArgType> inputs) {
    const int64_t open = open_length(signature_, std::ssize(inputs), attrs_);
    for (const ArgDef& arg : signature_.inputs) {
      if (is_list(arg) && !attrs_.find(length_attr(arg))) set_length(arg, inputs.first(open));
      const int64_t length = length_of(arg, attrs_);
      for (int64_t i = 0; i < length; ++i) bind_one(arg, i, inputs[i]);
      inputs = inputs.subspan(length);
    }
  }

 private:
  static std::string label(const ArgDef& arg, int64_t position) {
    return !is_list(arg) ? fmt::format("input '{}'", arg.name) : fmt::format("input '{}'[{}]", arg.name, position);
  }

  void set_length(const ArgDef& arg, std::span<const ArgType> list) {
    const int64_t minimum = attr_def(signature_, length_attr(arg)).minimum.value_or(0);
    if (std::ssize(list) < minimum) {
      throw InvalidArgument("input '{}' needs at least {} tensors, but has {}", arg.name, minimum, list.size());
    }
    if (!arg.count_attr.empty()) {
      attrs_.set(arg.count_attr, std::ssize(list));
      return;
    }
    std::vector<DType> dtypes;
    for (const ArgType& type : list) dtypes.push_back(type.dtype);
    attrs_.set(arg.type_list_attr, std::move(dtypes));
  }

  void bind_one(const ArgDef& arg, int64_t position, ArgType given) {
    if (given.dtype == DType::invalid) return;
    if (arg.is_ref && !given.is_ref) {
      throw InvalidArgument("{} must be a ref, but is a plain {} value. Pass the variable's own output.",
                            label(arg, position), given.dtype);
    }
    if (!arg.type_attr.empty() && !attrs_.find(arg.type_attr)) {
      const DTypeSet allowed = attr_def(signature_, arg.type_attr).allowed_types;
      if (!allowed.empty() && !allowed.contains(given.dtype)) {
        throw InvalidArgument("{} is {}, but must be one of {}. Cast it first.", label(arg, position), given.dtype,
                              allowed);
      }
      attrs_.set(arg.type_attr, given.dtype);
      deciders_.push_back({&arg, position});
      return;
    }
    const DType wanted = arg_dtype(arg, position, attrs_);
    if (given.dtype != wanted) throw_mismatch(arg, position, given.dtype, wanted);
  }

  [[noreturn]] void throw_mismatch(const ArgDef& arg, int64_t position, DType given, DType wanted) const {
    const std::string start = fmt::format("{} is {}", label(arg, position), given);
    if (arg.dtype != DType::invalid) throw InvalidArgument("{}, but must be {}. Cast it first.", start, wanted);
    for (const Decider& decider : deciders_) {
      if (decider.arg->type_attr != arg.type_attr) continue;
      throw InvalidArgument("{}, but {} is {}, and they must be of one type. Cast one of them.", start,
                            label(*decider.arg, decider.position), wanted);
    }
    throw InvalidArgument("{}, but attribute '{}' says {}. Cast it, or change the attribute.", start,
                          arg.type_attr + arg.type_list_attr, wanted);
  }

  /// An input whose type has set an attribute.
  struct Decider {
    const ArgDef* arg;
    int64_t position;
  };

  const Signature& signature_;
  Attrs& attrs_;
  SmallVector<Decider, 4> deciders_;
};

void check_value(const AttrDef& def, const AttrValue& value) {
  for (const DType dtype : elements_of<DType>(value)) {
    if (dtype == DType::invalid) throw InvalidArgument("attribute '{}' needs an element type", def.name);
    if (!def.allowed_types.empty() && !def.allowed_types.contains(dtype)) {
      throw InvalidArgument("attribute '{}' cannot be {}. Use one of {}.", def.name, dtype, def.allowed_types);
    }
  }
  for (const std::string& text : elements_of<std::string>(value)) {
    if (!def.allowed_strings.empty() && std::ranges::count(def.allowed_strings, text) == 0) {
      throw InvalidArgument("attribute '{}' cannot be {}. Use one of {}.", def.name, AttrValue(text),
                            AttrValue(def.allowed_strings));
    }
  }
  if (!def.minimum) return;
  if (const int64_t* number = value.as<int64_t>(); number && *number < *def.minimum) {
    throw InvalidArgument("attribute '{}' is {}, but must be at least {}", def.name, *number, *def.minimum);
  }
  if (list_length(value).value_or(*def.minimum) < *def.minimum) {
    throw InvalidArgument("attribute '{}' is {}, but needs at least {} entries", def.name, value, *def.minimum);
  }
}

}  // namespace

int64_t length_of(const ArgDef& arg, const Attrs& attrs) {
  if (!is_list(arg)) return 1;
  const int64_t length = arg.count_attr.empty() ? std::ssize(attrs.get<std::vector<DType>>(arg.type_list_attr))
                                                : attrs.get<int64_t>(arg.count_attr);
  if (length < 0 || length > max_list_length) {
    throw InvalidArgument("attribute '{}' makes '{}' a list of {} tensors. It must have from 0 to {}.",
                          length_attr(arg), arg.name, length, max_list_length);
  }
  return length;
}

Attrs resolve_attrs(const Signature& signature, std::span<const ArgType> inputs, Attrs attrs) {
  check_kinds(signature, attrs);
  InputBinder(signature, attrs).bind(inputs);
  for (const AttrDef& def : signature.attrs) {
    if (const AttrValue* value = attrs.find(def.name)) {
      check_value(def, *value);
    } else if (def.default_value) {
      attrs.set(def.name, *def.default_value);
    } else {
      throw InvalidArgument("attribute '{}' ({}) has no default, so it must be given", def.name, def.kind);
    }
  }
  for (const ArgDef& arg : signature.outputs) length_of(arg, attrs);
  return attrs;
}

std::vector<ArgType> expand_args(std::span<const ArgDef> args, const Attrs& attrs) {
  std::vector<ArgType> types;
  types.reserve(args.size());
  for (const ArgDef& arg : args) {
    const int64_t length = length_of(arg, attrs);
    for (int64_t i = 0; i < length; ++i) types.push_back({arg_dtype(arg, i, attrs), arg.is_ref});
  }
  return types;
}

}  // namespace runnel
