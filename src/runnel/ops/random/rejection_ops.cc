// Gamma, Poisson and binomial samples. Each has a stretch of the stream to itself, since it takes an unknown number of
// tries, and reads it in TensorFlow's order.

#include <algorithm>
#include <cmath>
#include <limits>

#include "runnel/api/random.h"
#include "runnel/base/memory.h"
#include "runnel/compute/map/scalar_math.h"
#include "runnel/graph/gradient_context.h"
#include "runnel/graph/operators.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/random/seeding.h"

namespace runnel {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr int64_t batch_size = 128;

/// The stretches of a batch of samples. Their first blocks are made for the whole batch at once, in vectors.
class Stretches {
 public:
  Stretches(Philox start, uint64_t spacing, int64_t first, int64_t count)
      : start_(start.skipped(first * spacing)), spacing_(spacing), count_(count) {}

  std::array<double, 2> uniform_pair(int64_t sample, size_t depth) {
    for (; depth_made_ <= std::min(depth, blocks_.size() - 1); ++depth_made_) {
      start_.skipped(depth_made_).generate(std::span(blocks_[depth_made_]).first(count_), spacing_);
    }
    const Philox::Block block = depth < blocks_.size() ? blocks_[depth][sample] : at(sample, depth).block();
    return {unit_double(block[0], block[1]), unit_double(block[2], block[3])};
  }

  std::array<double, 2> normal_pair(int64_t sample, size_t depth) {
    if (depth > 0) {
      std::array<double, 2> pair;
      at(sample, depth).normal(pair);
      return pair;
    }
    if (!std::exchange(has_normals_, true)) start_.normal(std::span(normals_).first(2 * count_), spacing_);
    return {normals_[2 * sample], normals_[2 * sample + 1]};
  }

 private:
  Philox at(int64_t sample, size_t depth) const { return start_.skipped(sample * spacing_ + depth); }

  Philox start_;
  uint64_t spacing_;
  int64_t count_;
  size_t depth_made_ = 0;
  bool has_normals_ = false;
  std::array<std::array<Philox::Block, batch_size>, 6> blocks_;
  std::array<double, 2 * batch_size> normals_;
};

/// Reads one sample's stretch. A block gives two numbers of one kind, the second first.
class SampleStream {
 public:
  SampleStream(Stretches& stretches, int64_t sample) : stretches_(stretches), sample_(sample) {}

  double uniform() { return next<&Stretches::uniform_pair>(uniform_); }
  double normal() { return next<&Stretches::normal_pair>(normal_); }

 private:
  struct Spare {
    double value = 0;
    bool is_held = false;
  };

  template <auto MakePair>
  double next(Spare& spare) {
    spare.is_held = !spare.is_held;
    if (!spare.is_held) return spare.value;
    const std::array<double, 2> pair = (stretches_.*MakePair)(sample_, depth_++);
    spare.value = pair[0];
    return pair[1];
  }

  Stretches& stretches_;
  int64_t sample_;
  size_t depth_ = 0;
  Spare uniform_;
  Spare normal_;
};

/// Marsaglia and Tsang's method (2000). A shape below one is drawn as one more, and scaled down.
class Gamma {
 public:
  explicit Gamma(double alpha)
      : alpha_(alpha), offset_(alpha + (alpha < 1 ? 2.0 / 3 : -1.0 / 3)), spread_(1.0 / 3 / std::sqrt(offset_)) {}

  double operator()(SampleStream random) const {
    if (alpha_ == 1) return -std::log1p(-random.uniform());
    const double sample = offset_ * accepted_cube(random);
    return alpha_ < 1 ? sample * std::pow(random.uniform(), 1 / alpha_) : sample;
  }

 private:
  double accepted_cube(SampleStream& random) const {
    constexpr double squeeze = 0.0331;  // The paper's bound, which spares most tries their logarithms.
    while (true) {
      const double x = random.normal();
      const double root = 1 + spread_ * x;
      if (root <= 0) continue;
      const double cube = root * root * root;
      const double u = random.uniform();
      if (u < 1 - squeeze * (x * x) * (x * x)) return cube;
      if (std::log(u) < x * x / 2 + offset_ * (1 - cube + std::log(cube))) return cube;
    }
  }

  double alpha_;
  double offset_;
  double spread_;
};

constexpr double stirling_from = 16;  // Where two terms of Stirling's series are within 1e-9.

double stirling_series(double x) { return (1.0 / 12 - 1.0 / 360 / (x * x)) / x; }

double exact_log_factorial(double x) { return map::log_gamma(x + 1); }

constexpr int tabled_counts = 1024;

bool is_tabled(double x) { return x >= 0 && x < tabled_counts && x == static_cast<int>(x); }

double tabled_log_factorial(double x) {
  static const auto table = [] {
    std::array<double, tabled_counts> logs;
    for (int i = 0; i < tabled_counts; ++i) logs[i] = exact_log_factorial(i);
    return logs;
  }();
  return table[static_cast<int>(x)];
}

double log_factorial(double x) {
  constexpr double log_root_of_two_pi = 0.9189385332046728;
  if (is_tabled(x)) return tabled_log_factorial(x);
  if (x < stirling_from) return exact_log_factorial(x);
  return (x + 0.5) * std::log(x) - x + log_root_of_two_pi + stirling_series(x);
}

/// log(a! / b!), without the cancellation of two large logarithms.
double log_factorial_ratio(double a, double b) {
  if (is_tabled(a) && is_tabled(b)) return tabled_log_factorial(a) - tabled_log_factorial(b);
  if (std::min(a, b) < stirling_from) return log_factorial(a) - log_factorial(b);
  return (a + 0.5) * std::log1p((a - b) / b) + (a - b) * (std::log(b) - 1) + stirling_series(a) - stirling_series(b);
}

/// Hörmann's transformed rejection (1993), for counts whose mean is at least `least_mean`. The numbers here, and those
/// that `Poisson` and `Binomial` fill it with, are from his papers.
struct Hat {
  static constexpr double least_mean = 10;

  double tails = 0;
  double width = 0;
  double center = 0;
  double height = 0;
  double sure_below = 0;  // Away from the tails, a try under this level needs no test.
  double largest = 0;

  /// `log_mass(k)` is the logarithm of the chance of `k`, on the scale of `height`.
  template <class LogMass>
  double sample(SampleStream& random, const LogMass& log_mass) const {
    while (true) {
      const double u = random.uniform() - 0.5;
      const double level = random.uniform();
      const double margin = 0.5 - std::abs(u);
      const double k = std::floor((2 * tails / margin + width) * u + center);
      if (k < 0 || k > largest) continue;
      if (margin >= 0.07 && level <= sure_below) return k;
      if (std::log(level * height / (tails / (margin * margin) + width)) <= log_mass(k)) return k;
    }
  }
};

class Poisson {
 public:
  /// No count is above `largest`, unless the rate itself is.
  Poisson(double rate, double largest) : rate_(rate) {
    if (rate < Hat::least_mean) {
      chance_of_none_ = std::exp(-rate);
      return;
    }
    const double width = 0.931 + 2.53 * std::sqrt(rate);
    log_rate_ = std::log(rate);
    hat_ = {.tails = -0.059 + 0.02483 * width,
            .width = width,
            .center = rate + 0.43,
            .height = 1.1239 + 1.1328 / (width - 3.4),
            .sure_below = 0.9277 - 3.6224 / (width - 2),
            .largest = largest};
  }

  double operator()(SampleStream random) const {
    if (rate_ < Hat::least_mean) return count_arrivals(random);
    if (!(rate_ <= hat_.largest)) return rate_ * infinity;
    return hat_.sample(random, [&](double k) { return k * log_rate_ - rate_ - log_factorial(k); });
  }

 private:
  /// Knuth's method: a product of uniform numbers stands for a sum of exponential waits.
  double count_arrivals(SampleStream& random) const {
    int count = 0;
    for (double product = random.uniform(); product > chance_of_none_; product *= random.uniform()) ++count;
    return count;
  }

  double rate_;
  double chance_of_none_ = 0;
  double log_rate_ = 0;
  Hat hat_;
};

/// Counts whichever of successes and failures is the rarer.
class Binomial {
 public:
  /// How far apart TensorFlow starts the samples that it draws without the hat.
  static constexpr uint64_t close_spacing = 42;

  /// TensorFlow picks its method by the mean as rounded to `dtype`, the type of the parameters.
  Binomial(double trials, double chance, DType dtype)
      : trials_(std::max(trials, 0.0)), counts_failures_(chance > 0.5), rare_(std::min(chance, 1 - chance)) {
    const double mean = trials_ * rare_;
    const auto single = static_cast<float>(std::clamp(mean, 0.0, Hat::least_mean));
    const double rounded = dtype == DType::float16 ? Half(single) : dtype == DType::float32 ? single : mean;
    uses_hat_ = rounded >= Hat::least_mean;
    if (!uses_hat_) {
      log_miss_ = std::log1p(-rare_);
      return;
    }
    const double deviation = std::sqrt(mean * (1 - rare_));
    const double width = 1.15 + 2.53 * deviation;
    mode_ = std::floor((trials_ + 1) * rare_);
    log_odds_ = std::log(rare_ / (1 - rare_));
    hat_ = {.tails = -0.0873 + 0.0248 * width + 0.01 * rare_,
            .width = width,
            .center = mean + 0.5,
            .height = (2.83 + 5.1 / width) * deviation,
            .sure_below = 0.92 - 4.2 / width,
            .largest = trials_};
  }

  bool is_closely_spaced() const { return !uses_hat_; }

  double operator()(SampleStream random) const {
    if (trials_ == 0 || rare_ <= 0) return counts_failures_ ? trials_ : 0;
    if (!std::isfinite(trials_ * rare_)) return trials_ * rare_;
    const auto log_mass_over_mode = [&](double k) {
      return log_factorial_ratio(mode_, k) + log_factorial_ratio(trials_ - mode_, trials_ - k) +
             (k - mode_) * log_odds_;
    };
    const double count = uses_hat_ ? hat_.sample(random, log_mass_over_mode) : count_waits(random);
    return counts_failures_ ? trials_ - count : count;
  }

 private:
  /// How many geometric waits fit in the trials.
  double count_waits(SampleStream& random) const {
    const auto wait = [&] { return std::ceil(std::log(random.uniform()) / log_miss_); };
    int count = 0;
    for (double elapsed = wait(); elapsed <= trials_; elapsed += wait()) ++count;
    return count;
  }

  double trials_;
  bool counts_failures_;
  double rare_;
  bool uses_hat_ = false;
  double log_miss_ = 0;
  double mode_ = 0;
  double log_odds_ = 0;
  Hat hat_;
};

/// An integer saturates, and takes its lowest value for NaN.
template <class T>
T narrowed(double x) {
  if constexpr (std::is_integral_v<T>) {
    using Limits = std::numeric_limits<T>;
    if (x >= static_cast<double>(Limits::max())) return Limits::max();
    return x > Limits::min() ? static_cast<T>(x) : Limits::min();
  } else {
    return static_cast<T>(static_cast<Widened<T>>(x));
  }
}

/// The output has a row for each sample and a column for each set of parameters. The stream goes down the columns.
void store_batch(Tensor& output, int64_t columns, int64_t first, std::span<const double> samples) {
  const int64_t rows = output.size() / columns;
  dispatch<Join<Types<Half, float, double>, Indices>>(output.dtype(), [&]<class T>() {
    const std::span<T> values = output.values<T>();
    int64_t at = first % rows * columns + first / rows;
    for (const double sample : samples) {
      values[at] = narrowed<T>(sample);
      at += columns;
      if (at >= std::ssize(values)) at -= std::ssize(values) - 1;
    }
  });
}

/// Fills the output from the samplers that `sampler_of(column)` makes.
template <class SamplerOf>
void fill_columns(const Draw& draw, Philox start, int64_t columns, const SamplerOf& sampler_of) {
  constexpr int64_t sample_cycles = 60;
  Tensor& output = draw.output();
  if (output.size() == 0) return;
  const int64_t rows = output.size() / columns;
  const auto fill_batch = [&](int64_t first, int64_t count) {
    Stretches usual(start, blocks_per_sample, first, count);
    Stretches close(start, Binomial::close_spacing, first, count);
    std::array<double, batch_size> samples;
    for (int64_t column = first / rows, i = 0; i < count; ++column) {
      const auto sampler = sampler_of(column);
      Stretches* stretches = &usual;
      if constexpr (requires { sampler.is_closely_spaced(); })
        stretches = sampler.is_closely_spaced() ? &close : &usual;
      for (; i < std::min(count, (column + 1) * rows - first); ++i) samples[i] = sampler(SampleStream(*stretches, i));
    }
    store_batch(output, columns, first, std::span(samples).first(count));
  };
  const int64_t batches = ceil_div(output.size(), batch_size);
  draw.context().pool().for_ranges(batches, batch_size * sample_cycles, [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i)
      fill_batch(i * batch_size, std::min(batch_size, output.size() - i * batch_size));
  });
}

Tensor parameter_as_doubles(const Draw& draw, int index, const Shape& shape) {
  return converted(draw.parameter(index), DType::float64, shape, draw.context().pool());
}

void draw_gamma(const Draw& draw) {
  const Tensor alphas = parameter_as_doubles(draw, 0, draw.parameter(0).shape());
  fill_columns(draw, draw.reserve_for_output(), alphas.size(),
               [values = alphas.values<double>()](int64_t i) { return Gamma(values[i]); });
}

double largest_value(DType dtype) {
  constexpr double largest_half = 65504;
  double largest = largest_half;
  if (dtype == DType::float16) return largest;
  dispatch<Types<float, double, int32_t, int64_t>>(
      dtype, [&]<class T>() { largest = static_cast<double>(std::numeric_limits<T>::max()); });
  return largest;
}

void draw_poisson(const Draw& draw) {
  const Tensor rates = parameter_as_doubles(draw, 0, draw.parameter(0).shape());
  const double largest = largest_value(draw.output().dtype());
  // TensorFlow gives zero for an infinite rate where the type has no infinity.
  const bool has_infinity = !integers.contains(draw.output().dtype());
  fill_columns(draw, draw.reserve_for_output(), rates.size(), [&, values = rates.values<double>()](int64_t i) {
    return Poisson(has_infinity || values[i] != infinity ? values[i] : 0, largest);
  });
}

void draw_binomial(const Draw& draw) {
  const Shape shape = broadcast(draw.parameter(0).shape(), draw.parameter(1).shape());
  const Tensor trials = parameter_as_doubles(draw, 0, shape);
  const Tensor chances = parameter_as_doubles(draw, 1, shape);
  // How far TensorFlow moves a generator on.
  const uint64_t reserved = 50 * blocks_per_sample * (draw.output().size() + 3 * trials.size());
  fill_columns(draw, draw.reserve(reserved), trials.size(), [&, dtype = draw.parameter(0).dtype()](int64_t i) {
    return Binomial(trials.values<double>()[i], chances.values<double>()[i], dtype);
  });
}

/// The older ops are given the shape of one parameter's samples, and the newer ones that of the whole result.
void per_parameter_rule(ShapeContext& c, const Seeding& seeding) {
  if (seeding.source != Seeding::Source::attributes) return broadcast_parameters_rule(c, seeding);
  c.set_output(0, concatenate(c.new_shape(seeding.subject_input), c.shape(seeding.parameter_input)));
}

/// The sample moves with `alpha` so that its quantile stays the same.
void gamma_gradient(GradientContext& g, const Seeding& seeding) {
  const AnyOperand& alpha = g.input(seeding.parameter_input);
  const auto wide = [](const AnyOperand& x) { return x.dtype() == DType::float16 ? AnyOperand(cast<float>(x)) : x; };
  AnyOperand slope = random::random_gamma_grad(wide(alpha), wide(g.output()));
  if (alpha.dtype() == DType::float16) slope = cast<Half>(slope);
  g.set(seeding.parameter_input, sum_to_shape_of(g.upstream() * slope, alpha));
}

constexpr Distribution gamma{per_parameter_rule, draw_gamma, gamma_gradient};
constexpr Distribution poisson{per_parameter_rule, draw_poisson};
constexpr Distribution binomial{broadcast_parameters_rule, draw_binomial};

}  // namespace

OpTable rejection_ops() {
  return {
      random_op("RandomGamma", gamma, by_attributes),
      random_op("StatelessRandomGammaV2", gamma, by_seed),
      random_op("StatelessRandomGammaV3", gamma, by_key),

      random_op("RandomPoisson", poisson, by_attributes),
      random_op("RandomPoissonV2", poisson, by_attributes),
      random_op("StatelessRandomPoisson", poisson, by_seed),

      random_op("StatelessRandomBinomial", binomial, by_seed),
      random_op("StatefulRandomBinomial", binomial, by_variable),
  };
}

}  // namespace runnel
