#pragma once

#include <vector>

#include "runnel/graph/gradient.h"

namespace runnel {

/// The gradient of a tensor list of which one item was read. A sum adds it to that item alone, so that a loop over a
/// list takes time in proportion to its length.
IndexedSlices list_item_gradient(const AnyOperand& list, const AnyOperand& index, const AnyOperand& gradient);

/// The gradients that reach one operand.
class GradientSum {
 public:
  void add(const Gradient& term);
  /// Sparse if every term is, except for a list. The terms are replaced by it.
  Gradient total();
  /// Takes out the sum of the dense terms, which is invalid if there are none.
  AnyOperand take_dense();

 private:
  std::vector<AnyOperand> dense_;
  std::vector<IndexedSlices> sparse_;
};

}  // namespace runnel
