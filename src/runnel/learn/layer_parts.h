#pragma once

// The checks and the variables that the built-in layers have in common.

#include <string>
#include <string_view>

#include "runnel/functions/checks.h"
#include "runnel/learn/layer_context.h"

namespace runnel::learn {

/// Throws `InvalidArgument`, with the `layout` that is wanted, unless `x` has this rank.
void check_rank(const AnyOperand& x, int rank, std::string_view layout);
/// The size of the axis that weights go with, which may be unknown once they exist. Throws `InvalidArgument` unless `x`
/// is a batch of floats.
int64_t channels_of(const AnyOperand& x, int64_t axis = -1);

/// `x` with all but its first `kept` axes replaced by `tail`. Sizes that are known stay so.
AnyOperand with_tail(const AnyOperand& x, int kept, const Shape& tail);

/// `layer` under the name that its options give, or else under `kind`.
Layer named_or(const std::string& name, const char* kind, Layer layer);

template <class Options>
AnyOperand kernel_of(const AnyOperand& x, std::string_view name, const Shape& shape, const Options& options) {
  return parameter(x, name, shape,
                   {.initializer = options.kernel_initializer, .regularizer = options.kernel_regularizer});
}

/// Empty if the options ask for none.
template <class Options>
AnyOperand bias_of(const AnyOperand& x, std::string_view name, const Shape& shape, const Options& options) {
  if (!options.use_bias) return {};
  return parameter(x, name, shape, {.initializer = options.bias_initializer, .regularizer = options.bias_regularizer});
}

}  // namespace runnel::learn
