#pragma once

// What the library's functions are put together with.

#include <span>
#include <string_view>

#include "runnel/base/function_ref.h"
#include "runnel/graph/literal.h"
#include "runnel/graph/scope.h"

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
/// What to compute with, and to keep state in, for values of `dtype`. In 16 bits, sums overflow or lose their terms, a
/// decay of 0.999 may round to 1, and the square of a small gradient to 0.
DType working_type(DType dtype);
/// `x` in its working type.
AnyOperand widened(const AnyOperand& x);
/// A score that a softmax gives no weight. It is finite, also with another score added, so that a row which has only
/// such scores gives no NaN.
double hidden_score(DType dtype);

/// The shape of `x` without its first axis. It must not be a scalar.
Shape row_shape(const AnyOperand& x);
/// The size of one axis, as a constant if it is known.
Operand<int32_t> size_along(const AnyOperand& x, int64_t axis);
/// The rank of `x`. Throws `InvalidArgument`, naming `function`, if it is not known.
int known_rank(const AnyOperand& x, std::string_view function);
/// `part` with axes of size one after its own, up to the rank of `whole`, so that it broadcasts along the leading axes.
AnyOperand along_leading_axes(const AnyOperand& part, const AnyOperand& whole);
/// `x`, with what `known` says about its shape, which costs a check only where inference has not found it already.
AnyOperand with_shape(const AnyOperand& x, const Shape& known);

/// One operation that runs all of these.
Operation run_after(Scope scope, std::span<const NodeRef> nodes);

}  // namespace runnel
