// YellowFin models the loss as a noisy quadratic. It measures that from the gradients, and picks the rate and the
// momentum that would bring one step closest to the quadratic's minimum. The measurements are float64 scalars.

#include "runnel/train/numbers.h"
#include "runnel/train/replication.h"
#include "runnel/train/update.h"

namespace runnel::train {
namespace {

/// A squared norm below this is taken for no gradient at all, from which nothing can be tuned.
constexpr double least_square = 1e-24;
/// The variance is a difference of two sums in float32, so less than this share of them is rounding.
constexpr double least_variance = 1e-6;

/// Sums over all the elements of all the gradients.
struct Sums {
  AnyOperand squares;
  AnyOperand squares_of_means;
  AnyOperand density;  // The share that is not zero.
};

struct Quadratic {
  AnyOperand least_curvature;
  AnyOperand most_curvature;
  AnyOperand variance;
  AnyOperand distance;
};

class Tuner {
 public:
  Tuner(Step& step, const YellowFinOptions& options)
      : step_(step),
        options_(options),
        rate_(step.state("rate", {}, options.initial_rate)),
        momentum_(step.state("momentum", {}, options.initial_momentum)),
        debiased_decay_(1 - (1 - options.beta) / (1 - math::pow(options.beta, step.count()))) {}

  void run() {
    const AnyOperand rate = rate_.read();
    const AnyOperand momentum = momentum_.read();
    const Sums sums = step_variables(rate * step_.rate(), momentum);
    const Quadratic quadratic = measure(sums);
    const AnyOperand root = best_root_of_momentum(quadratic);
    const AnyOperand can_tune = step_.count() > 1 && sums.squares > least_square;  // One gradient has no variance.
    const auto tune = [&](const AnyVariable& variable, const AnyOperand& old, const AnyOperand& best) {
      step_.add(variable.assign(math::select_v2(can_tune, moved_towards(old, best, options_.beta), old)));
    };
    tune(momentum_, momentum, math::square(root));
    tune(rate_, rate, math::square(1 - root) / quadratic.least_curvature);
  }

 private:
  static AnyOperand total(const AnyOperand& x) { return cast_to(math::reduce_sum(x), DType::float64); }

  Sums step_variables(const AnyOperand& rate, const AnyOperand& momentum) {
    const AnyOperand zero = constant(step_.scope(), 0.0);
    Sums sums{zero, zero, zero};
    AnyOperand elements = zero;
    for (const Step::Change& change : step_.changes()) {
      check_not_shard(change.variable, "YellowFin");
      Update update(step_, change, {});
      const AnyOperand& gradient = update.gradient();
      step_with_momentum(update, rate, momentum, options_.nesterov);
      sums.squares_of_means += total(math::square(update.average(update.slot("mean"), gradient, debiased_decay_)));
      sums.squares += total(math::square(gradient));
      if (!options_.sparsity_debias) continue;
      sums.density += total(cast_to(gradient != 0, gradient.dtype()));
      elements += cast<double>(size<int64_t>(gradient));
    }
    sums.density = options_.sparsity_debias ? average("density", sums.density / elements) : zero + 1;
    return sums;
  }

  AnyOperand average(std::string_view name, const AnyOperand& value) {
    const AnyVariable state = step_.state(name);
    AnyOperand moved = moved_towards(state.read(), value, debiased_decay_);
    step_.add(state.assign(moved));
    return moved;
  }

  /// The last few values, of which the first stands for any before it.
  AnyOperand remember(const AnyOperand& value) {
    const AnyVariable window = step_.state("window", {options_.window});
    const AnyOperand shifted = concat({window.read()[Slice{.start = 1}], expand_dims(value, 0)}, 0);
    AnyOperand recent = math::select_v2(step_.count() > 1, shifted, value);
    step_.add(window.assign(recent));
    return recent;
  }

  Quadratic measure(const Sums& sums) {
    const AnyOperand square = math::maximum(sums.squares, least_square);
    const AnyOperand density = math::maximum(sums.density, least_square);
    // Curvature changes by orders of magnitude, so its logarithm is what is averaged.
    const AnyOperand recent = remember(math::log(square));
    const AnyOperand mean_square = average("mean_square", square);
    const AnyOperand mean_norm = average("mean_norm", math::sqrt(square));
    return {.least_curvature = math::exp(average("least_curvature", math::reduce_min(recent))) * density,
            .most_curvature = math::exp(average("most_curvature", math::reduce_max(recent))) * density,
            .variance = math::maximum(mean_square - sums.squares_of_means, mean_square * least_variance) * density,
            .distance = average("distance", mean_norm / mean_square) * math::rsqrt(density)};
  }

  /// The x that minimizes x^2 distance^2 + (1 - x)^4 variance / least_curvature^2, but no less than the range of
  /// curvature needs. With y = x - 1 the minimum is at y^3 + p y + p = 0, which has one real root.
  static AnyOperand best_root_of_momentum(const Quadratic& quadratic) {
    const AnyOperand p = math::square(quadratic.distance * quadratic.least_curvature) / (2 * quadratic.variance);
    const AnyOperand scale = math::sqrt(p / 3);
    const AnyOperand best = 1 - 2 * scale * math::sinh(math::asinh(1.5 / scale) / 3);
    const AnyOperand range = math::sqrt(quadratic.most_curvature / quadratic.least_curvature);
    return math::maximum(best, 1 - 2 / (range + 1));
  }

  Step& step_;
  const YellowFinOptions& options_;
  AnyVariable rate_;
  AnyVariable momentum_;
  AnyOperand debiased_decay_;  // It gives averages that owe nothing to their having started at zero.
};

Optimizer::Algorithm yellowfin(const YellowFinOptions& options) {
  check_not_negative(options.initial_rate, "initial_rate");
  check_fraction(options.initial_momentum, "initial_momentum");
  check_fraction(options.beta, "beta");
  check_positive(options.window, "window");
  return [options](Step& step) { Tuner(step, options).run(); };
}

}  // namespace

YellowFin::YellowFin(LearningRate factor, YellowFinOptions options)
    : Optimizer("YellowFin", std::move(factor), yellowfin(options)) {}

}  // namespace runnel::train
