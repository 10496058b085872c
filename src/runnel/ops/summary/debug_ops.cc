// The ops that TensorFlow's debugger puts into a graph, to watch a tensor or to sum up its health.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "runnel/graph/gradient_context.h"
#include "runnel/graph/op_spec.h"
#include "runnel/ops/summary/debug_dumps.h"
#include "runnel/ops/summary/summary_values.h"

namespace runnel {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

/// How many elements are of each class. A value at or past a bound is classed as infinite.
struct Census {
  explicit Census(const Tensor& tensor, double lower_bound = -infinity, double upper_bound = infinity) {
    std::array<int64_t, 5> counts{};
    for_blocks_of_doubles(tensor, [&](std::span<const double> block) {
      for (const double x : block) {
        const int inside = 1 + (x >= 0) + (x > 0);
        counts[x <= lower_bound ? 0 : (x >= upper_bound ? 4 : inside)] += !std::isnan(x);
      }
    });
    minus_infinite = static_cast<double>(counts[0]);
    negative = static_cast<double>(counts[1]);
    zero = static_cast<double>(counts[2]);
    positive = static_cast<double>(counts[3]);
    plus_infinite = static_cast<double>(counts[4]);
    nan = static_cast<double>(tensor.size()) - minus_infinite - negative - zero - positive - plus_infinite;
  }

  bool is_healthy() const { return minus_infinite + plus_infinite + nan == 0; }

  double minus_infinite;
  double negative;
  double zero;
  double positive;
  double plus_infinite;
  double nan;
};

/// Of the finite elements.
struct Moments {
  explicit Moments(const Tensor& tensor) {
    const auto for_each_finite = [&](const auto& use) {
      for_blocks_of_doubles(tensor, [&](std::span<const double> block) {
        for (const double x : block) {
          if (std::isfinite(x)) use(x);
        }
      });
    };
    double count = 0;
    double sum = 0;
    for_each_finite([&](double x) {
      count += 1;
      sum += x;
      min = std::min(min, x);
      max = std::max(max, x);
    });
    if (count == 0) return;
    mean = sum / count;
    double squares = 0;
    for_each_finite([&](double x) { squares += (x - mean) * (x - mean); });
    variance = squares / count;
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
using Watch = std::function<std::pair<Tensor, bool>(const Tensor&)>;

OpSpec watcher(std::string_view name, Shape (*shape_of)(const Shape&), Watch (*make_watch)(const Attrs&)) {
  const auto kernel = [name, make_watch](const Attrs& attrs) -> Kernel {
    const TensorDumper dumper(name, attrs);
    if (is_gated_off(attrs)) return [](KernelContext& c) { c.output(0); };
    return [dumper, watch = make_watch(attrs)](KernelContext& c) {
      auto [result, is_dumped] = watch(c.input(0));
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
  return [](const Tensor& tensor) { return std::pair(tensor, true); };
}

Watch watch_nans(const Attrs& /*attrs*/) {
  return [](const Tensor& tensor) {
    return std::pair(scalar(static_cast<int64_t>(Census(tensor).nan)).reshaped({1}), true);
  };
}

Shape numeric_summary_shape(const Shape& shape) {
  constexpr int64_t entries_before_sizes = 14;
  return {shape.has_rank() ? entries_before_sizes + shape.rank() : unknown};
}

Watch watch_numbers(const Attrs& attrs) {
  // An infinite bound of either sign is no bound.
  const auto bound = [&](std::string_view name, double none) {
    return std::isinf(attrs.get<float>(name)) ? none : attrs.get<float>(name);
  };
  return [lower = bound("lower_bound", -infinity), upper = bound("upper_bound", infinity),
          mutes = attrs.get<bool>("mute_if_healthy")](const Tensor& tensor) {
    constexpr double is_initialized = 1;
    const Facts facts(tensor);
    const Census census(tensor, lower, upper);
    const Moments moments(tensor);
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

std::vector<double> health_report(const Tensor& tensor, int64_t mode, double id) {
  const Facts facts(tensor);
  if (mode == shape_only) {
    constexpr int axes = 6;  // The last ones, padded with zeros.
    std::vector<double> report{id, facts.dtype, facts.rank, facts.size};
    const size_t length = report.size() + axes;
    append_sizes(report, tensor.shape(), std::max(tensor.rank() - axes, 0));
    report.resize(length);
    return report;
  }
  const Census census(tensor);
  constexpr double no_device = -1;
  switch (mode) {
    case curt_health:
      return {id, census.is_healthy() ? 0.0 : 1.0};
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
    const std::vector<double> report = health_report(c.input(0), mode, static_cast<double>(id));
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
