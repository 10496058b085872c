#pragma once

// Exchanges between all the ranks of a job. See docs/distributed.md.
//
// Every rank must make the same calls in the same order, and in a graph run the same ones. One thread at a time may do
// so. With no launcher there is one rank, and they work all the same.

#include <cstdint>

#include "runnel/base/ranks.h"
#include "runnel/graph/operand.h"

namespace runnel::distributed {

/// Whether this is rank 0, which writes files and prints for the whole job.
inline bool is_chief() { return rank() == 0; }

/// How `all_reduce` makes one value of the ranks' values.
enum class Combine : uint8_t { sum, mean, min, max };

/// Gives every rank the combination of all the ranks' `x`, element by element. Booleans count as 0 and 1, so their
/// `max` says whether any is true. A sum or a mean has a gradient.
AnyOperand all_reduce(const AnyOperand& x, Combine how = Combine::sum);
template <Element T>
Operand<T> all_reduce(const Operand<T>& x, Combine how = Combine::sum) {
  return Operand<T>(all_reduce(AnyOperand(x), how));
}

/// Gives every rank all the ranks' `x`, joined along the first axis in order of rank. That axis may differ in size from
/// rank to rank. Scalars make a vector.
AnyOperand all_gather(const AnyOperand& x);
template <Element T>
Operand<T> all_gather(const Operand<T>& x) {
  return Operand<T>(all_gather(AnyOperand(x)));
}

/// Gives every rank the `x` of rank `root`. The others' must have its type and shape. It has no gradient.
AnyOperand broadcast(const AnyOperand& x, int root = 0);
template <Element T>
Operand<T> broadcast(const Operand<T>& x, int root = 0) {
  return Operand<T>(broadcast(AnyOperand(x), root));
}

/// Cuts `x` along its first axis into an equal part for each rank, and joins the parts that are for this one.
AnyOperand all_to_all(const AnyOperand& x);
template <Element T>
Operand<T> all_to_all(const Operand<T>& x) {
  return Operand<T>(all_to_all(AnyOperand(x)));
}

/// Waits until every rank has called it.
void barrier();

}  // namespace runnel::distributed
