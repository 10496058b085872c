#pragma once

#include <span>

#include "runnel/graph/attrs.h"

namespace runnel {

/// The functions that an attribute names. An op's optional function that is left out has an empty name.
inline std::span<const FunctionName> functions_in(const AttrValue& value) {
  if (const auto* one = value.as<FunctionName>()) return {one, one->name.empty() ? 0U : 1U};
  const auto* many = value.as<std::vector<FunctionName>>();
  return many ? std::span(*many) : std::span<const FunctionName>();
}

}  // namespace runnel
