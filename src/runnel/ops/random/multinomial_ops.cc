// Classes drawn from the softmax of rows of logits. The stream is the one that TensorFlow gives on one thread.

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "runnel/base/memory.h"
#include "runnel/compute/map/loops.h"
#include "runnel/compute/step.h"
#include "runnel/ops/array/sorted_search.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/random/seeding.h"

namespace runnel {
namespace {

void take_softmax(const double* logits, int64_t rows, int64_t classes, double* chances) {
  run_primitive(Softmax{DType::float64, rows, classes}, {logits}, {chances}, ThreadPool::serial());
}

/// Four at a time, so that only one addition in four waits for the one before.
void take_running_sums(std::span<double> values) {
  double total = 0;
  for (; values.size() >= 4; values = values.subspan(4)) {
    const double two = values[0] + values[1];
    const double three = two + values[2];
    values[0] += total;
    values[1] = total + two;
    values[2] = total + three;
    values[3] = total += three + values[3];
  }
  for (double& value : values) value = total += value;
}

/// For a row that has no softmax as it stands. A logit that is not finite has no chance.
void weigh_finite(std::span<const double> logits, std::span<double> chances) {
  constexpr double never = -std::numeric_limits<double>::infinity();
  std::ranges::transform(logits, chances.begin(), [&](double x) { return std::isfinite(x) ? x : never; });
  take_softmax(chances.data(), 1, std::ssize(chances), chances.data());
  if (std::isnan(chances[0])) std::ranges::fill(chances, 0.0);
}

/// The running sums of each row's chances.
Tensor cumulative_weights(const Tensor& given) {
  const Shape& shape = given.shape();
  const Tensor logits = converted(given, DType::float64, shape, ThreadPool::serial());
  Tensor weights(DType::float64, shape);
  take_softmax(logits.values<double>().data(), shape[0], shape[1], weights.values<double>().data());
  for (int64_t start = 0; start < weights.size(); start += shape[1]) {
    const std::span<double> row = weights.values<double>().subspan(start, shape[1]);
    if (std::isnan(row[0])) weigh_finite(logits.values<double>().subspan(start, shape[1]), row);
    take_running_sums(row);
  }
  return weights;
}

/// Fills rows `first` to `last` of `choices`, which are int64. Each sample takes half a block.
void draw_rows(const Tensor& logits, Philox start, int64_t first, int64_t last, Tensor& choices) {
  const int64_t classes = logits.shape()[1];
  const int64_t samples = choices.shape()[1];
  const Tensor weights = cumulative_weights(logits.rows(first, last));
  RandomNumbers random(start.skipped(first * samples / 2));
  if (first * samples % 2 != 0) random.uniform_double();
  std::vector<double> targets(samples);
  for (int64_t row = first; row < last; ++row) {
    const std::span<const double> sums = weights.values<double>().subspan((row - first) * classes, classes);
    for (double& target : targets) target = random.uniform_double() * sums.back();
    search_sorted<true, double>(sums, targets, &choices.values<int64_t>()[row * samples]);
  }
}

void draw_classes(const Draw& draw) {
  constexpr int64_t piece_elements = 8192;  // Their weights stay in the second-level cache.
  const Tensor& logits = draw.subject();
  const int64_t rows = logits.shape()[0];
  const int64_t classes = logits.shape()[1];
  if (classes == 0) throw InvalidArgument("logits must have at least one class, but their shape is {}", logits.shape());
  Tensor& output = draw.output();
  if (output.size() == 0) return;
  const int64_t samples = output.shape()[1];
  const Philox start = draw.reserve(blocks_per_sample * rows * 2 * round_up(samples, 4));
  const int64_t piece_rows = ceil_div(piece_elements, classes + samples);
  ThreadPool& pool = draw.context().pool();
  Tensor choices = output.dtype() == DType::int64 ? output : Tensor(DType::int64, output.shape());
  pool.run(ceil_div(rows, piece_rows), [&](int64_t piece) {
    draw_rows(logits, start, piece * piece_rows, std::min((piece + 1) * piece_rows, rows), choices);
  });
  if (output.dtype() == DType::int64) return;
  map::find_cast(DType::int64, output.dtype())(output.data(), choices.data(), nullptr, nullptr, output.size(), 0);
}

void multinomial_rule(ShapeContext& c, const Seeding& /*seeding*/) {
  const Shape logits = c.with_rank(0, 2, "logits");
  c.with_rank(1, 0, "num_samples");
  const std::optional<int64_t> samples = c.index(1);
  if (samples && *samples < 0) throw InvalidArgument("num_samples must not be negative, but it is {}", *samples);
  c.set_output(0, {logits[0], samples.value_or(unknown)});
}

constexpr Distribution multinomial{multinomial_rule, draw_classes};

}  // namespace

OpTable multinomial_ops() {
  return {
      random_op("Multinomial", multinomial, by_attributes),
      random_op("StatelessMultinomial", multinomial, {.source = Seeding::Source::seed, .source_input = 2}),
  };
}

}  // namespace runnel
