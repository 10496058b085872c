#pragma once

// Sharing arrays with other libraries, in the host's memory or a GPU's, with no copy. See docs/gpu.md.

#include "runnel/graph/operand.h"

/// From <dlpack/dlpack.h>.
struct DLManagedTensor;

namespace runnel {

/// Lends the elements of an eager operand, wherever they are, until the result's `deleter` is called. The work that
/// makes them has finished. Nothing may write to them. Throws `InvalidArgument` for a type that DLPack lacks.
DLManagedTensor* to_dlpack(const AnyOperand& operand);

/// An operand of an `Eager` that reads `tensor`, and calls its `deleter` when it no longer needs to. On a GPU it first
/// waits for all the card's work. The elements are copied if they are not dense and aligned. If this throws, the
/// caller still owns `tensor`.
AnyOperand from_dlpack(Scope eager, DLManagedTensor* tensor);

}  // namespace runnel
