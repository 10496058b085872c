#pragma once

// What the ops on strings have in common.

#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "runnel/graph/op_spec.h"

namespace runnel {

inline constexpr std::string_view ascii_spaces = " \t\n\v\f\r";

inline std::string_view without_leading_spaces(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(ascii_spaces), text.size()));
}

inline std::string_view without_outer_spaces(std::string_view text) {
  return without_leading_spaces(text.substr(0, text.find_last_not_of(ascii_spaces) + 1));
}

/// An op with no gradient.
inline OpSpec string_op(std::string_view name, void (*rule)(ShapeContext&),
                        std::function<Kernel(const Attrs&)> kernel) {
  return {.name = name, .shape = rule, .kernel = std::move(kernel), .gradient = no_gradient};
}

inline void keep_first_shape(ShapeContext& c) { c.set_output(0, c.shape(0)); }

/// Sets each element of output 0 to `convert` of that of input 0, which takes about `cycles`.
template <class Result, class Convert>
void map_strings(KernelContext& c, int64_t cycles, const Convert& convert) {
  const std::span<const std::string> input = c.input(0).values<std::string>();
  const std::span<Result> output = c.output(0).values<Result>();
  c.pool().for_ranges(std::ssize(input), cycles, [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) output[i] = convert(input[i]);
  });
}

}  // namespace runnel
