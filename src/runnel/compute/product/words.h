#pragma once

// Products whose operands hold the elements of a `Word`, and whose results are its sums. They ignore the primitive's
// type, and take only a word that has kernels.

#include "runnel/compute/product/word_kernels.h"
#include "runnel/compute/step.h"

namespace runnel {

/// A dense operand, as [outer, depth, inner].
struct AroundDepth {
  int64_t outer;
  int64_t depth;
  int64_t inner;
};

/// Given a step that takes arrays of words, gives one that takes arrays of their elements.
Step from_elements(Step of_words, Word word, AroundDepth left, AroundDepth right);

/// For an output that is not empty.
Step prepare_word_matmul(const MatMul& product, Word word, const StepOptions& options);

}  // namespace runnel
