// Normal samples between any bounds, by Robert's rejection methods (1995).
//
// TensorFlow's stream depends on how its threads share the work. Here the work is cut into pieces of a fixed size, and
// the first piece is what TensorFlow draws on one thread.

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "runnel/base/memory.h"
#include "runnel/graph/gradient_context.h"
#include "runnel/graph/operators.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/random/seeding.h"

namespace runnel {
namespace {

constexpr int parameter_count = 4;
constexpr int64_t piece_size = 2000;
constexpr uint64_t reserved_blocks = 500;  // For each sample.

/// Reads a stream a block at a time, as uniform samples or as normal ones.
template <class Real>
class GroupReader {
 public:
  static constexpr size_t group_size = sizeof(Philox::Block) / sizeof(Real);
  using Group = std::array<Real, group_size>;

  explicit GroupReader(Philox start) : start_(start) {}

  Group uniform() {
    return next(uniform_, [](Philox from, std::span<Real> samples) { from.uniform(samples); });
  }
  Group normal() {
    return next(normal_, [](Philox from, std::span<Real> samples) { from.normal(samples); });
  }

 private:
  static constexpr uint64_t window_blocks = 32;

  /// The samples of the blocks just before `end`.
  struct Window {
    uint64_t end = 0;
    std::array<Real, window_blocks * group_size> samples;
  };

  Group next(Window& window, void (*make)(Philox, std::span<Real>)) {
    if (position_ >= window.end) {
      make(start_.skipped(position_), window.samples);
      window.end = position_ + window_blocks;
    }
    Group group;
    std::copy_n(&window.samples[(position_++ + window_blocks - window.end) * group_size], group_size, group.begin());
    return group;
  }

  Philox start_;
  uint64_t position_ = 0;
  Window uniform_;
  Window normal_;
};

template <class Real>
class BoundedNormal {
 public:
  BoundedNormal(Real mean, Real deviation, Real minval, Real maxval) : mean_(mean) {
    // Mirrored if need be, so that the lower bound is finite and the upper one is not below the mean.
    const bool mirrored = std::isinf(minval) || maxval < mean;
    scale_ = mirrored ? -deviation : deviation;
    low_ = ((mirrored ? maxval : minval) - mean) / scale_;
    high_ = ((mirrored ? minval : maxval) - mean) / scale_;
    if (!(deviation > 0 && minval < maxval && (std::isfinite(minval) || std::isfinite(maxval)) &&
          low_ < std::numeric_limits<Real>::infinity() && low_ <= high_)) {
      throw InvalidArgument(
          "cannot draw with mean {} and deviation {} between {} and {}. The deviation must be positive, and the "
          "bounds in order with at least one of them a finite number of deviations from the mean.",
          mean, deviation, minval, maxval);
    }
  }

  /// Writes `count` samples `stride` apart. What is left of the last block is dropped.
  void fill(GroupReader<Real>& random, Real* samples, int64_t stride, int64_t count) const {
    int64_t found = 0;
    const auto offer = [&](Real z, bool accepted) {
      if (found == count) return;
      samples[found * stride] = z * scale_ + mean_;
      found += accepted ? 1 : 0;
    };
    constexpr auto wide = static_cast<Real>(1.3);  // From the mean to here lie two fifths of all normal samples.
    if ((low_ < -wide && high_ >= 0) || (high_ > wide && low_ <= 0)) {
      while (found < count) propose_normal(random, offer);
      return;
    }
    const Real rate = low_ / 2 + std::hypot(low_ / 2, Real{1});
    // Far enough out, the bounds round to one number and the threshold to zero.
    const bool is_narrow = high_ - low_ <= std::exp((1 - low_ / rate) / 2) / rate;
    while (found < count) is_narrow ? propose_uniform(random, offer) : propose_exponential(random, rate, offer);
  }

 private:
  void propose_normal(GroupReader<Real>& random, const auto& offer) const {
    for (const Real z : random.normal()) offer(z, z >= low_ && z <= high_);
  }

  void propose_uniform(GroupReader<Real>& random, const auto& offer) const {
    const auto places = random.uniform();
    const auto levels = random.uniform();
    const Real peak = std::max<Real>(low_, 0);
    for (size_t i = 0; i < places.size(); ++i) {
      const Real z = places[i] * (high_ - low_) + low_;
      offer(z, levels[i] <= std::exp((peak - z) * (peak / 2 + z / 2)));
    }
  }

  void propose_exponential(GroupReader<Real>& random, Real rate, const auto& offer) const {
    const auto pairs = random.uniform();
    for (size_t i = 0; i < pairs.size(); i += 2) {
      const Real z = low_ - std::log(pairs[i]) / rate;
      offer(z, z < high_ && pairs[i + 1] <= std::exp(-(rate - z) * (rate - z) / 2));
    }
  }

  Real mean_;
  Real scale_;
  Real low_;
  Real high_;
};

/// The stream makes one run of samples after another, each from one set of parameters.
struct Runs {
  Shape parameters;  // What they broadcast to: one set for all the runs, or a set for each.
  int64_t length;
  int64_t run_stride;
  int64_t sample_stride;
};

template <class Real>
void fill_runs(const Draw& draw, Philox start, const Runs& runs, Tensor& result) {
  ThreadPool& pool = draw.context().pool();
  std::array<Tensor, parameter_count> sets;
  for (int i = 0; i < parameter_count; ++i)
    sets[i] = converted(draw.parameter(i), dtype_of<Real>, runs.parameters, pool);
  const std::span<Real> samples = result.values<Real>();
  pool.run(ceil_div(result.size(), piece_size), [&](int64_t piece) {
    const int64_t last = std::min((piece + 1) * piece_size, result.size());
    GroupReader<Real> random(start.skipped(piece * piece_size * reserved_blocks));
    for (int64_t next = piece * piece_size; next < last;) {
      const int64_t run = next / runs.length;
      const int64_t done = next % runs.length;
      const int64_t count = std::min(runs.length - done, last - next);
      const auto parameter = [&](int i) { return sets[i].template values<Real>()[sets[i].size() == 1 ? 0 : run]; };
      BoundedNormal<Real>(parameter(0), parameter(1), parameter(2), parameter(3))
          .fill(random, &samples[run * runs.run_stride + done * runs.sample_stride], runs.sample_stride, count);
      next += count;
    }
  });
}

void draw_runs(const Draw& draw, const Runs& runs) {
  const int64_t size = draw.context().output_shape(0).size();
  const int64_t run_count = ceil_div(size, std::max<int64_t>(runs.length, 1));
  const Philox start = draw.reserve(reserved_blocks * run_count * (runs.length + 3));  // As far as TensorFlow moves on.
  fill_widened(draw, [&]<class Real>(Tensor& result) { fill_runs<Real>(draw, start, runs, result); });
}

Shape parameter_shape(const Draw& draw) {
  Shape shape;
  for (int i = 0; i < parameter_count; ++i) shape = broadcast(shape, draw.parameter(i).shape());
  return shape;
}

/// Each row of the result has a set of parameters.
void draw_rows(const Draw& draw) {
  constexpr int64_t shared_length = 100;  // TensorFlow's runs, where every row has the same set.
  const Shape& shape = draw.context().output_shape(0);
  const Shape parameters = parameter_shape(draw);
  const bool is_shared = parameters.size() == 1 && draw.parameter(2).rank() == 0 && draw.parameter(3).rank() == 0;
  const int64_t length = is_shared ? shared_length : shape.slice(1, shape.rank()).size();
  draw_runs(draw, {.parameters = parameters, .length = length, .run_stride = length, .sample_stride = 1});
}

/// The parameters have the result's last axes.
void draw_columns(const Draw& draw) {
  const Shape parameters = parameter_shape(draw);
  const Shape& shape = draw.context().output_shape(0);
  const int64_t length = shape.slice(0, shape.rank() - parameters.rank()).size();
  draw_runs(draw, {.parameters = parameters, .length = length, .run_stride = 1, .sample_stride = parameters.size()});
}

void rows_rule(ShapeContext& c, const Seeding& seeding) {
  const Shape shape = c.new_shape(seeding.subject_input);
  if (shape.is_scalar()) throw InvalidArgument("shape is empty, but its first size must be the number of rows");
  for (int i = seeding.parameter_input; i < c.input_count(); ++i) {
    const Shape& given = c.shape(i);
    if (!given.is_scalar() && !given.compatible_with({1}) && !given.compatible_with({shape[0]})) {
      throw InvalidArgument("each parameter must have one value, or one for each row of shape {}, but one has shape {}",
                            shape, given);
    }
  }
  c.set_output(0, shape);
}

/// The least positive normal number of a type, and the gap above one.
std::pair<double, double> tiny_and_epsilon(DType dtype) {
  if (dtype == DType::float16) return {0x1p-14, 0x1p-10};
  if (dtype == DType::float32) return {std::numeric_limits<float>::min(), std::numeric_limits<float>::epsilon()};
  return {std::numeric_limits<double>::min(), std::numeric_limits<double>::epsilon()};
}

/// A sample moves with a bound so that its quantile stays the same. As in TensorFlow, the bounds are taken to move
/// along with the mean and the deviation.
void bounded_normal_gradient(GradientContext& g, const Seeding& seeding) {
  const int first = seeding.parameter_input;
  const auto standard = [&](const AnyOperand& x) { return (x - g.input(first)) / g.input(first + 1); };
  const auto twice_cdf = [](const AnyOperand& z) { return math::erfc(z * (-1 / std::numbers::sqrt2)); };
  const AnyOperand z = standard(g.output());
  const AnyOperand low = standard(g.input(first + 2));
  const AnyOperand high = standard(g.input(first + 3));
  const auto [tiny, epsilon] = tiny_and_epsilon(z.dtype());
  const AnyOperand below = twice_cdf(low);
  const AnyOperand quantile =
      math::maximum(math::minimum((twice_cdf(z) - below) / (twice_cdf(high) - below), 1 - epsilon), tiny);
  const auto slope = [&](const AnyOperand& bound, const AnyOperand& log_share) {
    return math::exp((math::square(z) - math::square(bound)) * 0.5 + log_share);
  };
  const std::array<AnyOperand, parameter_count> gradients{g.upstream(), g.upstream() * z,
                                                          g.upstream() * slope(low, math::log1p(-quantile)),
                                                          g.upstream() * slope(high, math::log(quantile))};
  for (int i = 0; i < parameter_count; ++i) g.set(first + i, sum_to_shape_of(gradients[i], g.input(first + i)));
}

}  // namespace

OpTable bounded_normal_ops() {
  return {
      random_op("ParameterizedTruncatedNormal", {rows_rule, draw_rows}, by_attributes),
      random_op("StatelessParameterizedTruncatedNormal",
                {broadcast_parameters_rule, draw_columns, bounded_normal_gradient}, by_seed),
  };
}

}  // namespace runnel
