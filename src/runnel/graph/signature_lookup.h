#pragma once

#include <algorithm>
#include <string>

#include "runnel/graph/signature.h"

namespace runnel {

/// The attribute that gives a list's length. Empty for a single tensor.
inline const std::string& length_attr(const ArgDef& arg) {
  return arg.count_attr.empty() ? arg.type_list_attr : arg.count_attr;
}

inline bool is_list(const ArgDef& arg) { return !length_attr(arg).empty(); }

/// How many tensors an argument stands for, given resolved attributes.
int64_t length_of(const ArgDef& arg, const Attrs& attrs);

inline const AttrDef& attr_def(const Signature& signature, const std::string& name) {
  const auto def = std::ranges::find(signature.attrs, name, &AttrDef::name);
  if (def == signature.attrs.end()) throw InvalidArgument("{} declares no attribute '{}'", signature.name, name);
  return *def;
}

}  // namespace runnel
