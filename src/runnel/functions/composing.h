#pragma once

// What the library's functions are put together with.

#include <string_view>

#include "runnel/base/function_ref.h"
#include "runnel/graph/literal.h"

namespace runnel {

/// The result of `build`, whose ops go in a name scope. An enclosing `ExactName` goes to that result.
AnyOperand composite(Scope scope, std::string_view name, FunctionRef<AnyOperand()> build);

/// `value` as an operand with the type and the environment of `x`. An empty operand stays empty.
AnyOperand operand_like(const Literal& value, const AnyOperand& x);
/// `value` as an operand of its own type, in the environment of `x`. An empty operand stays empty.
AnyOperand operand_beside(const Literal& value, const AnyOperand& x);
/// `value` converted to `dtype` whatever its own type, in the environment of `x`. An empty operand stays empty.
AnyOperand converted_beside(const Literal& value, DType dtype, const AnyOperand& x);

/// Adds no op if `x` has that type already.
AnyOperand cast_to(const AnyOperand& x, DType dtype);
/// `x`, as float32 if it is a 16-bit float, whose sums would overflow or lose their terms.
AnyOperand widened(const AnyOperand& x);

/// The size of one axis, as a constant if it is known.
Operand<int32_t> size_along(const AnyOperand& x, int64_t axis);
/// The rank of `x`. Throws `InvalidArgument`, naming `function`, if it is not known.
int known_rank(const AnyOperand& x, std::string_view function);
/// `part` with axes of size one after its own, up to the rank of `whole`, so that it broadcasts along the leading axes.
AnyOperand along_leading_axes(const AnyOperand& part, const AnyOperand& whole);
/// `x`, with what `known` says about its shape, which costs a check only where inference has not found it already.
AnyOperand with_shape(const AnyOperand& x, const Shape& known);

}  // namespace runnel
