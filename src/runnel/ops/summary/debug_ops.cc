// The ops that TensorFlow's debugger puts into a graph, to watch a tensor or to sum up its health.

#include <algorithm>
#include <atomic>
#include <cmath>
#include <limits>
#include <numeric>

#include "runnel/compute/expr_math.h"
#include "runnel/compute/step.h"
#include "runnel/graph/gradient_context.h"
#include "runnel/graph/op_spec.h"
#include "runnel/ops/summary/debug_dumps.h"
#include "runnel/ops/summary/summary_values.h"

namespace runnel {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

template <class T, class Test>
int64_t count_in(std::span<const T> values, const Test& test) {
  // At -O2 only a loop of fixed length is vectorized.
  constexpr size_t block_size = 256;
  int64_t count = 0;
  for (; values.size() >= block_size; values = values.subspan(block_size)) {
    int32_t in_block = 0;
    for (size_t i = 0; i < block_size; ++i) in_block += test(values[i]);
    count += in_block;
  }
  return count + std::ranges::count_if(values, test);
}

/// How many elements pass a test of a float or a double.
template <class Test>
double count_where(const KernelContext& c, const Test& test) {
  const Tensor& tensor = c.input(0);
  std::atomic<int64_t> count = 0;
  c.pool().for_ranges(tensor.size(), 1, [&](int64_t begin, int64_t end) {
    const Tensor part = tensor.view(begin, {end - begin});
    if (part.dtype() == DType::float32) {
      count += count_in(part.values<float>(), test);
    } else {
      for_blocks_of_doubles(part, [&](std::span<const double> block) { count += count_in(block, test); });
    }
  });
  return static_cast<double>(count);
}

/// It has no branch, which `&&` would be.
template <class T>
bool is_between(float low, T x, float high) {
  return static_cast<int>(low < x) + static_cast<int>(x < high) == 2;
}

double count_nans(const KernelContext& c) {
  return count_where(c, [](auto x) { return std::isnan(x); });
}

/// x - x is zero unless x is infinite or NaN.
bool is_all_finite(const KernelContext& c) {
  const Tensor& tensor = c.input(0);
  if (!floats.contains(tensor.dtype())) return true;
  const Expr x = Expr::input(0, tensor.dtype());
  Tensor total(tensor.dtype(), {});
  run_primitive(
      Map{{tensor.size()}, {{tensor.dtype(), {.strides = {1}}}}, {x - x}, Map::Reduction{ReduceOp::sum, {true}}},
      {tensor.data()}, {total.data()}, c.pool());
  bool is_zero = false;
  for_blocks_of_doubles(total, [&](std::span<const double> block) { is_zero = block[0] == 0; });
  return is_zero;
}

/// How many elements are of each class. A value at or past a bound is classed as infinite.
struct Census {
  explicit Census(const KernelContext& c, float lower = -infinity, float upper = infinity)
      : nan(count_nans(c)),
        minus_infinite(count_where(c, [=](auto x) { return x <= lower; })),
        negative(count_where(c, [=](auto x) { return is_between(lower, x, std::min(upper, 0.0F)); })),
        zero(lower < 0 && upper > 0 ? count_where(c, [](auto x) { return x == 0; }) : 0),
        positive(count_where(c, [=](auto x) { return is_between(std::max(lower, 0.0F), x, upper); })),
        plus_infinite(static_cast<double>(c.input(0).size()) - nan - minus_infinite - negative - zero - positive) {}

  bool is_healthy() const { return minus_infinite + plus_infinite + nan == 0; }

  double nan;
  double minus_infinite;
  double negative;
  double zero;
  double positive;
  double plus_infinite;
};

/// The sum of `term` over the finite elements.
template <class Term>
double sum_over_finite(const Tensor& tensor, const Term& term) {
  double total = 0;
  for_blocks_of_doubles(tensor, [&](std::span<const double> block) {
    // Unlike `accumulate`, this may keep several sums going at once.
    total += std::transform_reduce(block.begin(), block.end(), 0.0, std::plus(),
                                   [&](double x) { return std::isfinite(x) ? term(x) : 0; });
  });
  return total;
}

/// Of the finite elements.
struct Moments {
  explicit Moments(const KernelContext& c) {
    const double count = count_where(c, [](auto x) { return std::abs(x) < infinity; });
    if (count == 0) return;
    const auto note_extremes = [&](double x) {
      if (x < min || x > max) [[unlikely]] {
        min = std::min(min, x);
        max = std::max(max, x);
      }
      return x;
    };
    mean = sum_over_finite(c.input(0), note_extremes) / count;
    variance = sum_over_finite(c.input(0), [&](double x) { return (x - mean) * (x - mean); }) / count;
  }

  double min = infinity;
  double max = -infinity;
  double mean = not_a_number;
  double variance = not_a_number;
};

/// What describes any tensor in a summary.
struct Facts {
  explicit Facts(const Tensor& tensor)
      : dtype(static_cast<int>(tensor.dtype())), rank(tensor.rank()), size(static_cast<double>(tensor.size())) {}

  double dtype;
  double rank;
  double size;
};

void append_sizes(std::vector<double>& report, const Shape& shape, int first_axis) {
  for (int axis = first_axis; axis < shape.rank(); ++axis) report.push_back(static_cast<double>(shape[axis]));
}

void same_shape_rule(ShapeContext& c) { c.set_output(0, c.shape(0)); }

/// A gated op with no file to write waits for a debug server to switch it on, and until then gives an empty vector.
bool is_gated_off(const Attrs& attrs) {
  return attrs.get<bool>("gated_grpc") && attrs.get<std::vector<std::string>>("debug_urls").empty();
}

/// Gives the result of an op, and whether to dump it.
using Watch = std::function<std::pair<Tensor, bool>(const KernelContext&)>;

OpSpec watcher(std::string_view name, Shape (*shape_of)(const Shape&), Watch (*make_watch)(const Attrs&)) {
  const auto kernel = [name, make_watch](const Attrs& attrs) -> Kernel {
    const TensorDumper dumper(name, attrs);
    if (is_gated_off(attrs)) return [](KernelContext& c) { c.output(0); };
    return [dumper, watch = make_watch(attrs)](KernelContext& c) {
      auto [result, is_dumped] = watch(c);
      if (is_dumped) dumper.dump(c, result);
      c.set_output(0, std::move(result));
    };
  };
  return {.name = name,
          .shape = [shape_of](
                       ShapeContext& c) { c.set_output(0, is_gated_off(c.attrs()) ? Shape{0} : shape_of(c.shape(0))); },
          .kernel = kernel,
          .traits = {.impure = true}};
}

Shape same_shape(const Shape& shape) { return shape; }

Watch watch_values(const Attrs& /*attrs*/) {
  return [](const KernelContext& c) { return std::pair(c.input(0), true); };
}

Watch watch_nans(const Attrs& /*attrs*/) {
  return
      [](const KernelContext& c) { return std::pair(scalar(static_cast<int64_t>(count_nans(c))).reshaped({1}), true); };
}

Shape numeric_summary_shape(const Shape& shape) {
  constexpr int64_t entries_before_sizes = 14;
  return {shape.has_rank() ? entries_before_sizes + shape.rank() : unknown};
}

Watch watch_numbers(const Attrs& attrs) {
  // An infinite bound of either sign is no bound.
  const auto bound = [&](std::string_view name, float none) {
    return std::isinf(attrs.get<float>(name)) ? none : attrs.get<float>(name);
  };
  return [lower = bound("lower_bound", -infinity), upper = bound("upper_bound", infinity),
          mutes = attrs.get<bool>("mute_if_healthy")](const KernelContext& c) {
    const Tensor& tensor = c.input(0);
    constexpr double is_initialized = 1;
    const Facts facts(tensor);
    const Census census(c, lower, upper);
    const Moments moments(c);
    std::vector<double> report{is_initialized,  facts.size,  census.nan,      census.minus_infinite,
                               census.negative, census.zero, census.positive, census.plus_infinite,
                               moments.min,     moments.max, moments.mean,    moments.variance,
                               facts.dtype,     facts.rank};
    append_sizes(report, tensor.shape(), 0);
    return std::pair(Tensor::from<double>(report, {std::ssize(report)}), !mutes || !census.is_healthy());
  };
}

/// The values of `tensor_debug_mode` that `DebugNumericSummaryV2` knows.
enum DebugMode : uint8_t { curt_health = 2, concise_health = 3, full_health = 4, shape_only = 5, three_slots = 8 };

std::vector<double> health_report(const KernelContext& c, int64_t mode, double id) {
  const Tensor& tensor = c.input(0);
  const Facts facts(tensor);
  if (mode == shape_only) {
    constexpr int axes = 6;  // The last ones, padded with zeros.
    std::vector<double> report{id, facts.dtype, facts.rank, facts.size};
    const size_t length = report.size() + axes;
    append_sizes(report, tensor.shape(), std::max(tensor.rank() - axes, 0));
    report.resize(length);
    return report;
  }
  if (mode == curt_health) return {id, is_all_finite(c) ? 0.0 : 1.0};
  const Census census(c);
  constexpr double no_device = -1;
  switch (mode) {
    case concise_health:
      return {id, facts.size, census.minus_infinite, census.plus_infinite, census.nan};
    case full_health:
      return {id,
              no_device,
              facts.dtype,
              facts.rank,
              facts.size,
              census.minus_infinite,
              census.plus_infinite,
              census.nan,
              census.negative,
              census.zero,
              census.positive};
    case three_slots:
      return {census.minus_infinite > 0 ? -infinity : 0, census.plus_infinite > 0 ? infinity : 0,
              census.nan > 0 ? not_a_number : 0};
    default:
      throw Unimplemented("tensor_debug_mode is {}, but must be 2, 3, 4, 5 or 8", mode);
  }
}

Kernel health_kernel(const Attrs& attrs) {
  const int64_t mode = attrs.get<int64_t>("tensor_debug_mode");
  const int64_t id = attrs.get<int64_t>("tensor_id");
  const bool is_single = attrs.get<DType>("output_dtype") == DType::float32;
  const int digits = is_single ? std::numeric_limits<float>::digits : std::numeric_limits<double>::digits;
  if (mode != three_slots && id > int64_t{1} << digits) {
    throw InvalidArgument("tensor_id is {}, but output_dtype holds whole numbers only up to 2^{}", id, digits);
  }
  return [mode, id, is_single](KernelContext& c) {
    const std::vector<double> report = health_report(c, mode, static_cast<double>(id));
    Tensor& output = c.allocate_output(0, {std::ssize(report)});
    if (is_single) {
      std::ranges::copy(report, output.values<float>().begin());
    } else {
      std::ranges::copy(report, output.values<double>().begin());
    }
  };
}

Kernel trace_kernel(const Attrs& attrs) {
  return [dumper = TraceDumper(attrs)](KernelContext& c) {
    dumper.dump(c, c.input(0));
    c.set_output(0, c.input(0));
  };
}

void copy_kernel(KernelContext& c) { c.set_output(0, c.input(0).copy()); }

}  // namespace

OpTable debug_ops() {
  return {
      {.name = "Copy", .shape = same_shape_rule, .kernel = plain_kernel(copy_kernel)},
      {.name = "CopyHost", .shape = same_shape_rule, .kernel = plain_kernel(copy_kernel)},
      watcher("DebugIdentity", same_shape, watch_values),
      watcher("DebugIdentityV3", same_shape, watch_values),
      watcher(
          "DebugNanCount", [](const Shape&) { return Shape{1}; }, watch_nans),
      watcher("DebugNumericSummary", numeric_summary_shape, watch_numbers),
      {.name = "DebugIdentityV2",
       .shape = same_shape_rule,
       .kernel = trace_kernel,
       .gradient = [](GradientContext& g) { g.set(0, g.upstream()); }},
      {.name = "DebugNumericSummaryV2",
       .shape = [](ShapeContext& c) { c.set_output(0, {unknown}); },
       .kernel = health_kernel},
  };
}

}  // namespace runnel
