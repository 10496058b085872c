#include "runnel/ops/train/losses.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "runnel/base/error.h"

namespace runnel {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// Newton's method, where `correction` is a function over its derivative. Like TensorFlow it gives up after ten steps.
template <class Correction>
double root_from(double x, const Correction& correction) {
  // Each step squares the error, so one this small leaves far less than a float's rounding.
  constexpr double settled = 1e-6;
  for (int step = 0; step < 10; ++step) {
    const double change = correction(x);
    x -= change;
    if (std::abs(change) < settled) break;
  }
  return x;
}

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

double x_log_x(double x) { return x > 0 ? x * std::log(x) : 0; }

double class_sign(double label) {
  if (label != 0 && label != 1) throw InvalidArgument("this loss takes labels of 0 or 1, but one is {:g}", label);
  return 2 * label - 1;
}

constexpr Loss squared_loss{
    .read_label = [](double label) { return label; },
    .primal = [](double prediction, double label) { return (prediction - label) * (prediction - label) / 2; },
    .slope = [](double prediction, double label) { return prediction - label; },
    .conjugate = [](double dual, double label) { return dual * (dual / 2 - label); },
    .best_dual = [](const DualStep& s) { return s.dual + (s.label - s.dual - s.prediction) / (1 + s.coupling); },
    .smoothness = 1,
};

/// The dual times the label is a probability, so the search is for its logit, which has no bounds.
double best_logistic_dual(const DualStep& s) {
  const double logit = root_from(0, [&](double x) {
    const double share = logistic(x);
    const double margin = s.label * s.prediction + s.coupling * (share - s.label * s.dual);
    return (x + margin) / (1 + s.coupling * share * (1 - share));
  });
  return s.label * logistic(logit);
}

constexpr Loss logistic_loss{
    .read_label = class_sign,
    .primal =
        [](double prediction, double label) {
          return std::max(-label * prediction, 0.0) + std::log1p(std::exp(-std::abs(prediction)));
        },
    .slope = [](double prediction, double label) { return -label * logistic(-label * prediction); },
    .conjugate = [](double dual, double label) { return x_log_x(dual * label) + x_log_x(1 - dual * label); },
    .best_dual = best_logistic_dual,
    .smoothness = 4,
};

/// The hinge loss, with its corner rounded over a margin of `Width`.
template <int Width>
constexpr Loss hinge_loss{
    .read_label = class_sign,
    .primal =
        [](double prediction, double label) {
          const double shortfall = std::max(0.0, 1 - label * prediction);
          return shortfall < Width ? shortfall * shortfall / (2 * Width) : shortfall - Width / 2.0;
        },
    .slope =
        [](double prediction, double label) {
          const double shortfall = 1 - label * prediction;
          return shortfall <= 0 ? 0 : -label * (shortfall < Width ? shortfall / Width : 1);
        },
    .conjugate =
        [](double dual, double label) {
          const double share = dual * label;
          return share < 0 || share > 1 ? infinity : Width * share * share / 2 - share;
        },
    .best_dual =
        [](const DualStep& s) {
          const double unbounded = s.dual + (s.label - s.prediction - Width * s.dual) / (s.coupling + Width);
          return s.label * std::clamp(s.label * unbounded, 0.0, 1.0);
        },
    .smoothness = Width,
};

/// The label less the dual is a positive rate, so the search is for its logarithm.
double best_poisson_dual(const DualStep& s) {
  const double old_rate = s.label - s.dual;
  const double log_rate = root_from(old_rate > 0 ? std::log(old_rate) : 0, [&](double x) {
    const double rate = std::exp(x);
    return (x - s.prediction - s.coupling * (old_rate - rate)) / (1 + s.coupling * rate);
  });
  return s.label - std::exp(log_rate);
}

constexpr Loss poisson_loss{
    .read_label =
        [](double label) {
          if (label < 0) throw InvalidArgument("the Poisson loss takes no negative label, but one is {:g}", label);
          return label;
        },
    .primal = [](double prediction, double label) { return std::exp(prediction) - prediction * label; },
    .slope = [](double prediction, double label) { return std::exp(prediction) - label; },
    .conjugate = [](double dual,
                    double label) { return label < dual ? infinity : x_log_x(label - dual) - (label - dual); },
    .best_dual = best_poisson_dual,
    .smoothness = 1,  // There is no such bound. This is the figure that TensorFlow samples by.
};

}  // namespace

Loss loss_named(std::string_view name) {
  if (name == "squared_loss") return squared_loss;
  if (name == "logistic_loss") return logistic_loss;
  if (name == "hinge_loss") return hinge_loss<0>;
  if (name == "smooth_hinge_loss") return hinge_loss<1>;
  if (name == "poisson_loss") return poisson_loss;
  throw InvalidArgument("there is no loss called '{}'", name);
}

}  // namespace runnel
