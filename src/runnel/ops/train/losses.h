#pragma once

// The losses of a linear model, as stochastic dual coordinate ascent needs them (Shalev-Shwartz and Zhang, 2013).

#include <string_view>

namespace runnel {

/// What one example knows when its turn comes.
struct DualStep {
  double label;
  double dual;
  double prediction;
  /// How far the prediction moves for each unit of change in the dual.
  double coupling;
};

/// Each function is for an example of weight one.
struct Loss {
  /// The label as the others take it. Throws `InvalidArgument` for one that does not suit the loss.
  double (*read_label)(double label);
  double (*primal)(double prediction, double label);
  /// The derivative of that by the prediction.
  double (*slope)(double prediction, double label);
  /// The convex conjugate at minus the dual, which is infinite outside its domain.
  double (*conjugate)(double dual, double label);
  /// The dual that is best while those of the other examples stay as they are.
  double (*best_dual)(const DualStep& step);
  /// The reciprocal of a bound on the second derivative.
  double smoothness;
};

/// Takes a value of the attribute `loss_type`.
Loss loss_named(std::string_view name);

}  // namespace runnel
