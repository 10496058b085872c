#pragma once

#include <span>
#include <string_view>

namespace runnel {

struct SignatureLine {
  std::string_view name;
  std::string_view text;
};

/// The lines of every `.ops` file, in the order of the ops' names. The build writes this function.
std::span<const SignatureLine> signature_lines();

}  // namespace runnel
