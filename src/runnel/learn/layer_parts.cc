#include "runnel/learn/layer_parts.h"

#include "runnel/functions/composing.h"
#include "runnel/graph/operators.h"

namespace runnel::learn {

void check_rank(const AnyOperand& x, int rank, std::string_view layout) {
  if (x.shape().rank() != rank) throw InvalidArgument("its input must be {}, not {}", layout, x.shape());
}

int64_t channels_of(const AnyOperand& x, int64_t axis) {
  if (!floats.contains(x.dtype())) {
    throw InvalidArgument("its input must be floating-point. Put a `rescaling` or an `embedding` before it.");
  }
  if (x.shape().rank() < 2)
    throw InvalidArgument("its input needs a known rank, with axes for the batch and the features");
  return x.shape()[axis];
}

AnyOperand with_tail(const AnyOperand& x, int kept, const Shape& tail) {
  Operands sizes;
  for (int axis = 0; axis < kept; ++axis) sizes.push_back(size_along(x, axis));
  for (const int64_t size : tail) sizes.push_back(constant<int32_t>(x.scope(), size));
  return reshape(x, pack(sizes));
}

Layer named_or(const std::string& name, const char* kind, Layer layer) {
  return named(name.empty() ? kind : name, std::move(layer));
}

}  // namespace runnel::learn
