// Running sums, products and sums of exponentials along an axis.

#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>

#include "runnel/graph/operators.h"
#include "runnel/ops/math/function_kernel.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

enum class Total : uint8_t { sum, product, log_sum_exp };

struct Scan {
  Total total;
  bool exclusive;
  bool reverse;
};

void scan_shape(ShapeContext& c) {
  c.with_rank(1, 0, "the axis");
  // Asking for the value in a run would specialise the plan on it, and the kernel checks it anyway.
  if (!c.running() && c.shape(0).has_rank()) {
    if (const std::optional<int64_t> axis = c.index(1)) normalize_axis(*axis, c.shape(0).rank());
  }
  c.set_output(0, c.shape(0));
}

struct LogSumExp {
  template <class T>
  T operator()(T a, T b) const {
    // Two equal infinities have no difference.
    if (a == b) return a + std::numbers::ln2_v<T>;
    return std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
  }
};

/// Scans `width` adjacent lanes of `length` elements, each `step` after the one before.
template <class T, class Combine>
void scan_lanes(const T* from, T* to, int64_t length, int64_t step, int64_t width, const Scan& scan) {
  const auto combined = [](T a, T b) { return static_cast<T>(Combine()(Arithmetic<T>(a), Arithmetic<T>(b))); };
  if (scan.exclusive) {
    const float empty = scan.total == Total::log_sum_exp ? -INFINITY : scan.total == Total::product ? 1 : 0;
    std::fill_n(to, width, static_cast<T>(empty));
  } else {
    std::copy_n(from, width, to);
  }
  const int64_t lag = scan.exclusive ? step : 0;
  for (int64_t i = 1, at = step; i < length; ++i, at += step) {
    for (int64_t lane = at; lane < at + width; ++lane) to[lane] = combined(to[lane - step], from[lane - lag]);
  }
}

/// A lone lane would wait for each logarithm in turn. Keeping its greatest term apart from the others, which are summed
/// relative to it, lets them overlap.
template <class T>
void scan_log_sums(const T* from, T* to, int64_t length, int64_t step, int64_t width, const Scan& scan) {
  if (width > 1) return scan_lanes<T, LogSumExp>(from, to, length, step, width, scan);
  using Real = Widened<T>;
  const int64_t lag = scan.exclusive ? 1 : 0;
  Real greatest = -INFINITY;
  double others = 0;
  to[0] = static_cast<T>(greatest);
  for (int64_t i = lag; i < length; ++i) {
    const Real x = from[(i - lag) * step];
    const Real ratio = x == greatest ? 1 : std::exp(-std::abs(x - greatest));
    others = x > greatest ? (others + 1) * ratio : others + ratio;
    greatest = std::max(greatest, x);
    to[i * step] = static_cast<T>(greatest + std::log1p(static_cast<Real>(others)));
  }
}

template <class T>
auto scan_loop(Total total) {
  if constexpr (floats.contains(dtype_of<T>)) {
    if (total == Total::log_sum_exp) return &scan_log_sums<T>;
  }
  return total == Total::product ? &scan_lanes<T, std::multiplies<>> : &scan_lanes<T, std::plus<>>;
}

void run_scan(KernelContext& c, const Scan& scan) {
  const Tensor& x = c.input(0);
  const int axis = normalize_axis(c.input(1).as_index(), x.rank());
  Tensor& y = c.output(0);
  if (x.size() == 0) return;
  const int64_t length = x.shape()[axis];
  const int64_t inner = x.shape().slice(axis + 1, x.rank()).size();
  const int64_t cycles = scan.total == Total::log_sum_exp ? 60 : 1;
  c.pool().for_ranges(x.size() / length, length * cycles, [&](int64_t first, int64_t last) {
    dispatch<Numbers>(x.dtype(), [&]<class T>() {
      const auto run = scan_loop<T>(scan.total);
      for (int64_t lane = first; lane < last;) {
        const int64_t width = std::min(inner - lane % inner, last - lane);
        const int64_t start = (lane / inner * length + (scan.reverse ? length - 1 : 0)) * inner + lane % inner;
        run(&x.values<T>()[start], &y.values<T>()[start], length, scan.reverse ? -inner : inner, width, scan);
        lane += width;
      }
    });
  });
}

OpSpec scan_op(std::string_view name, Total total, void (*gradient)(GradientContext&)) {
  const auto kernel = [total](const Attrs& attrs) -> Kernel {
    const Scan scan{total, attrs.get<bool>("exclusive"), attrs.get<bool>("reverse")};
    return [scan](KernelContext& c) { run_scan(c, scan); };
  };
  return {.name = name, .shape = scan_shape, .kernel = kernel, .gradient = gradient};
}

/// For each element, the sum of `terms` over the outputs that it goes into.
AnyOperand sum_over_uses(const GradientContext& g, const AnyOperand& terms) {
  return math::cumsum(terms, g.input(1), {.exclusive = g.attr<bool>("exclusive"), .reverse = !g.attr<bool>("reverse")});
}

void cumsum_gradient(GradientContext& g) { g.set(0, sum_over_uses(g, g.upstream())); }

/// Dividing an element out of its products fails at zeros. Only a lane's first zero has a slope, which is found from
/// the products with a one in its place.
void cumprod_gradient(GradientContext& g) {
  const AnyOperand x = conjugate(g.input(0));
  const bool reverse = g.attr<bool>("reverse");
  const auto is_zero = x == 0;
  const auto zeros_so_far = math::cumsum(cast<int64_t>(is_zero), g.input(1), {.reverse = reverse});
  const auto is_first_zero = math::logical_and(is_zero, zeros_so_far == 1);
  const AnyOperand without_zero = math::cumprod(math::select(is_first_zero, 1, x), g.input(1),
                                                {.exclusive = g.attr<bool>("exclusive"), .reverse = reverse});
  g.set(0, math::select(is_first_zero, sum_over_uses(g, without_zero * g.upstream()),
                        sum_over_uses(g, conjugate(g.output()) * g.upstream()) / math::select(is_zero, 1, x)));
}

/// Each slope is exp(x - y) for an output y, which could overflow if it were split. So the sum over the outputs is
/// taken in logarithms, once for each sign of the gradient.
void log_sum_exp_gradient(GradientContext& g) {
  const auto part_above_zero = [&](const AnyOperand& dy) {
    // An empty total is -infinity and depends on nothing.
    const auto counts = dy > 0 && g.output() > -INFINITY;
    const AnyOperand terms = math::select(counts, math::log(math::select(counts, dy, 1)) - g.output(), -INFINITY);
    return math::exp(g.input(0) + math::cumulative_logsumexp(
                                      terms, g.input(1),
                                      {.exclusive = g.attr<bool>("exclusive"), .reverse = !g.attr<bool>("reverse")}));
  };
  g.set(0, part_above_zero(g.upstream()) - part_above_zero(-g.upstream()));
}

}  // namespace

OpTable scan_ops() {
  return {scan_op("Cumsum", Total::sum, cumsum_gradient), scan_op("Cumprod", Total::product, cumprod_gradient),
          scan_op("CumulativeLogsumexp", Total::log_sum_exp, log_sum_exp_gradient)};
}

}  // namespace runnel
