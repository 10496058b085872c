#pragma once

#include "runnel/train/optimizer.h"

namespace runnel::train {

/// The factor that keeps float16 gradients from rounding to zero, which is as large as it can be without overflowing.
class LossScale {
 public:
  /// Its state is that of the step's optimizer.
  LossScale(const Step& step, const LossScaleOptions& options);

  using Differentiate = FunctionRef<std::vector<Gradient>(std::span<const AnyOperand> upstream)>;
  /// The true gradients of `losses`, by way of scaled ones.
  std::vector<Gradient> gradients(std::span<const AnyOperand> losses, Differentiate differentiate) const;
  /// Adjusts the scale in `step`, and gives whether all of its gradients are finite.
  AnyOperand judge(Step& step, bool is_across_ranks) const;

 private:
  LossScaleOptions options_;
  AnyVariable scale_;
  AnyVariable good_steps_;
};

}  // namespace runnel::train
