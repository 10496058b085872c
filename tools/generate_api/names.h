#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runnel/graph/signature.h"

namespace runnel::generator {

/// `name` in snake_case, with a trailing underscore if C++ or its library has taken it.
std::string identifier(std::string_view name);

/// What an op's functions are called.
struct FunctionNames {
  std::vector<std::string> full;
  /// The current version's name, if this old version has so few inputs that it can overload it: `pad(x, paddings)`.
  std::string short_form;
  size_t short_form_max_parameters = 0;
};

/// One entry for each of `ops`.
std::vector<FunctionNames> function_names(std::span<const Signature> ops);

/// Whether the function is in namespace `runnel` as well as in its group's.
bool is_everyday(std::string_view function);

}  // namespace runnel::generator
