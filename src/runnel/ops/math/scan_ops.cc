// Running sums and products along an axis.

#include <algorithm>
#include <functional>
#include <type_traits>

#include "runnel/graph/operators.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

struct Scan {
  bool is_product;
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

/// Integers wrap round, which in C++ only wide unsigned ones do.
template <class T>
using Arithmetic = std::conditional_t<std::is_integral_v<T>, uint64_t, Widened<T>>;

/// Scans `width` adjacent lanes of `length` elements, each `step` after the one before.
template <class T, class Combine>
void scan_lanes(const T* from, T* to, int64_t length, int64_t step, int64_t width, const Scan& scan) {
  const auto combined = [](T a, T b) { return static_cast<T>(Combine()(Arithmetic<T>(a), Arithmetic<T>(b))); };
  if (scan.exclusive) {
    std::fill_n(to, width, static_cast<T>(Arithmetic<T>(scan.is_product)));
  } else {
    std::copy_n(from, width, to);
  }
  const int64_t lag = scan.exclusive ? step : 0;
  for (int64_t i = 1, at = step; i < length; ++i, at += step) {
    for (int64_t lane = at; lane < at + width; ++lane) to[lane] = combined(to[lane - step], from[lane - lag]);
  }
}

void run_scan(KernelContext& c, const Scan& scan) {
  const Tensor& x = c.input(0);
  const int axis = normalize_axis(c.input(1).as_index(), x.rank());
  Tensor& y = c.output(0);
  if (x.size() == 0) return;
  const int64_t length = x.shape()[axis];
  const int64_t inner = x.shape().slice(axis + 1, x.rank()).size();
  c.pool().for_ranges(x.size() / length, length, [&](int64_t first, int64_t last) {
    dispatch<Numbers>(x.dtype(), [&]<class T>() {
      const auto run = scan.is_product ? scan_lanes<T, std::multiplies<>> : scan_lanes<T, std::plus<>>;
      for (int64_t lane = first; lane < last;) {
        const int64_t width = std::min(inner - lane % inner, last - lane);
        const int64_t start = (lane / inner * length + (scan.reverse ? length - 1 : 0)) * inner + lane % inner;
        run(&x.values<T>()[start], &y.values<T>()[start], length, scan.reverse ? -inner : inner, width, scan);
        lane += width;
      }
    });
  });
}

OpSpec scan_op(std::string_view name, bool is_product, void (*gradient)(GradientContext&)) {
  const auto kernel = [is_product](const Attrs& attrs) -> Kernel {
    const Scan scan{is_product, attrs.get<bool>("exclusive"), attrs.get<bool>("reverse")};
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

}  // namespace

OpTable scan_ops() { return {scan_op("Cumsum", false, cumsum_gradient), scan_op("Cumprod", true, cumprod_gradient)}; }

}  // namespace runnel
