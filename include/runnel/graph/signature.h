#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runnel/graph/attrs.h"

namespace runnel {

/// An input or output of a signature. It is one tensor, or a list if `count_attr` or `type_list_attr` is set.
struct ArgDef {
  std::string name;
  DType dtype = DType::invalid;  // If it is fixed.
  std::string type_attr;
  std::string count_attr;
  std::string type_list_attr;
  bool is_ref = false;
};

/// An attribute in an op's signature.
struct AttrDef {
  std::string name;
  std::string kind;  // As `AttrValue::kind` gives it.
  std::optional<AttrValue> default_value;
  DTypeSet allowed_types;  // Empty if any is allowed.
  std::vector<std::string> allowed_strings;
  std::optional<int64_t> minimum;  // Of an integer, or of a list's length.
};

/// What an op or a function takes and gives.
struct Signature {
  std::string name;
  std::string group;
  std::string description;
  std::vector<ArgDef> inputs;
  std::vector<ArgDef> outputs;
  std::vector<AttrDef> attrs;
  bool is_stateful = false;
  bool is_commutative = false;
  bool is_aggregate = false;
  bool allows_uninitialized_input = false;
  bool build_only = false;  // It needs a TPU, XLA or Python to run.
  int deprecated_at = 0;    // The GraphDef version that dropped it, or 0.
};

/// Reads one line of a `.ops` file.
Signature parse_signature(std::string_view line);

/// The type of one tensor that an op takes or gives. A ref names a variable whose elements are of `dtype`.
struct ArgType {
  DType dtype = DType::invalid;
  bool is_ref = false;

  friend bool operator==(ArgType, ArgType) = default;
};

/// Completes `attrs` with what the inputs' types imply and with defaults, and checks both against the signature.
///
/// The length of a list input is worked out only if it is the one unknown. An empty list takes its attribute's kind.
/// Attributes that the signature lacks are kept. An input of type `invalid` is not connected yet, and matches anything.
/// Throws `InvalidArgument`.
Attrs resolve_attrs(const Signature& signature, std::span<const ArgType> inputs, Attrs attrs);

/// One entry for each tensor that `args` stand for, given resolved attributes.
std::vector<ArgType> expand_args(std::span<const ArgDef> args, const Attrs& attrs);

}  // namespace runnel
