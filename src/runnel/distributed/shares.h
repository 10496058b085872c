#pragma once

// How much each rank counts for in a step.

#include <span>
#include <vector>

#include "runnel/distributed/replicas.h"

namespace runnel::distributed {

/// While it lives, `BatchShare::current` is `share`, and every optimizer of its thread works across ranks.
class SharedStep {
 public:
  [[nodiscard]] explicit SharedStep(const AnyOperand& share);
  ~SharedStep();
  SharedStep(const SharedStep&) = delete;
  SharedStep& operator=(const SharedStep&) = delete;

  static bool is_open(Scope scope);
};

/// `x * share` in the working type of `x`. A share of 0 gives zeros, even for NaN.
AnyOperand weighted(const AnyOperand& x, const AnyOperand& share);
/// The first axis of `x`, or none of it if the share is 0.
AnyOperand unless_idle(const AnyOperand& x, const AnyOperand& share);

/// The sums of all these over the ranks, in few messages. They are sent in this order.
std::vector<AnyOperand> sum_in_buckets(std::span<const AnyOperand> values, const AveragingOptions& options = {});

}  // namespace runnel::distributed
