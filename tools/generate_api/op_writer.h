#pragma once

#include <string>

#include "names.h"

namespace runnel::generator {

/// The structs and functions of `op_at(index)`, as C++ for its group's namespace.
std::string write_op(const Signature& op, int index, const FunctionNames& names);

/// An expression that calls the op's function `name` with an operand `x`, a vector `list` and `given<Attributes>()`.
std::string write_sample_call(const Signature& op, const std::string& name);

/// `text` as a C++ string literal.
std::string string_literal(std::string_view text);

}  // namespace runnel::generator
