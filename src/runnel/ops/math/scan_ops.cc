// Running sums, products and sums of exponentials along an axis.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <functional>

#include "runnel/base/memory.h"
#include "runnel/compute/map/values.h"
#include "runnel/graph/operators.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/math/arithmetic.h"
#include "runnel/ops/math/elementwise.h"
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

/// The lines of an array along one axis, in the direction of a scan.
struct ScanLines {
  ScanLines(const AroundAxis& around, const Scan& scan)
      : length(around.length),
        inner(around.inner),
        step(scan.reverse ? -inner : inner),
        lag(scan.exclusive ? step : 0),
        first_start(scan.reverse ? (length - 1) * inner : 0) {}

  int64_t start_of(int64_t line) const { return first_start + line / inner * length * inner + line % inner; }

  int64_t length;
  int64_t inner;
  int64_t step;
  int64_t lag;  // How far before a total its last term lies.
  int64_t first_start;
};

// As in TensorFlow, 16-bit floats are rounded after each step. They are held as floats meanwhile.

float rounded_to_bfloat16(float x) { return BFloat16(x); }

/// The conversion is a slow call on most processors, and for a normal number it only drops bits.
float rounded_to_half(float x) {
  if (std::abs(x) >= 0x1.ffcp15F || (std::abs(x) < 0x1p-14F && x != 0)) [[unlikely]]
    return Half(x);
  const auto bits = std::bit_cast<uint32_t>(x);
  return std::bit_cast<float>((bits + 0xfff + (bits >> 13 & 1)) & ~uint32_t{0x1fff});
}

template <class Combine, float (*Round)(float)>
struct Rounded {
  float operator()(float a, float b) const { return Round(Combine()(a, b)); }
};

/// Each step of a line waits for the one before, so this many lines go side by side.
constexpr size_t together = 4;

template <size_t Count, class Combine, class T>
void scan_side_by_side(const T* from, T* to, ScanLines lines, const int64_t* starts, T empty) {
  std::array<T, Count> totals;
#pragma GCC unroll 4
  for (size_t k = 0; k < Count; ++k) to[starts[k]] = totals[k] = lines.lag == 0 ? from[starts[k]] : empty;
  for (int64_t i = 1, at = lines.step; i < lines.length; ++i, at += lines.step) {
#pragma GCC unroll 4
    for (size_t k = 0; k < Count; ++k) {
      totals[k] = static_cast<T>(Combine()(Arithmetic<T>(totals[k]), Arithmetic<T>(from[starts[k] + at - lines.lag])));
      to[starts[k] + at] = totals[k];
    }
  }
}

/// Scans the lines from `first` up to but not including `last`. `empty` is the total of nothing.
using ScanLoop = void (*)(const void* from, void* to, const ScanLines& lines, int64_t first, int64_t last, int empty);

template <class T, class Combine>
void scan_lines(const void* from, void* to, const ScanLines& lines, int64_t first, int64_t last, int empty) {
  std::array<int64_t, together> starts;
  size_t count = 0;
  for (int64_t start = lines.start_of(first), column = first % lines.inner; first < last; ++first, ++start) {
    starts[count++] = start;
    if (++column == lines.inner) {
      column = 0;
      start += (lines.length - 1) * lines.inner;
    }
    if (count < together) continue;
    scan_side_by_side<together, Combine>(static_cast<const T*>(from), static_cast<T*>(to), lines, starts.data(),
                                         T(empty));
    count = 0;
  }
  for (const int64_t& start : std::span(starts).first(count)) {
    scan_side_by_side<1, Combine>(static_cast<const T*>(from), static_cast<T*>(to), lines, &start, T(empty));
  }
}

/// A line would wait for each logarithm in turn. Keeping its greatest term apart from the others, which are summed
/// relative to it, lets them overlap.
template <class T>
void scan_log_sums(const void* terms, void* totals, const ScanLines& lines, int64_t first, int64_t last,
                   int /*empty*/) {
  for (int64_t line = first; line < last; ++line) {
    const T* const from = static_cast<const T*>(terms) + lines.start_of(line);
    T* const to = static_cast<T*>(totals) + lines.start_of(line);
    T greatest = -INFINITY;
    double others = 0;
    to[0] = greatest;
    for (int64_t i = lines.lag == 0 ? 0 : 1; i < lines.length; ++i) {
      const T x = from[i * lines.step - lines.lag];
      const T ratio = x == greatest ? 1 : std::exp(-std::abs(x - greatest));
      others = x > greatest ? (others + 1) * ratio : others + ratio;
      greatest = std::max(greatest, x);
      to[i * lines.step] = greatest + std::log1p(static_cast<T>(others));
    }
  }
}

template <class Combine>
ScanLoop arithmetic_loop(DType dtype) {
  if (dtype == DType::float16) return scan_lines<float, Rounded<Combine, rounded_to_half>>;
  if (dtype == DType::bfloat16) return scan_lines<float, Rounded<Combine, rounded_to_bfloat16>>;
  ScanLoop loop = nullptr;
  dispatch<Join<Types<float, double>, Integers, Complexes>>(dtype, [&]<class T>() {
    if constexpr (std::is_integral_v<T>) {
      loop = scan_lines<std::make_unsigned_t<T>, Combine>;
    } else {
      loop = scan_lines<T, Combine>;
    }
  });
  return loop;
}

ScanLoop scan_loop(Total total, DType dtype) {
  if (total == Total::log_sum_exp) return dtype == DType::float64 ? scan_log_sums<double> : scan_log_sums<float>;
  return total == Total::product ? arithmetic_loop<std::multiplies<>>(dtype) : arithmetic_loop<std::plus<>>(dtype);
}

/// Many neighbouring lines are scanned as vectors, a row at a time.
void scan_rows(const Tensor& x, Tensor& y, const ScanLines& lines, Total total, ThreadPool& pool) {
  const auto width = static_cast<int64_t>(size_of(x.dtype()));
  const map::Loop combine = map::find_loop(total == Total::product ? ScalarOp::mul : ScalarOp::add, x.dtype());
  const map::Loop copy = map::find_copy(width);
  const map::Cell empty = map::Cell::of(total == Total::product ? 1 : 0, x.dtype());
  const int64_t count = x.size() / lines.length;
  // Narrow strips would be slow to read, so there is only one for each thread.
  const int64_t share = round_up(ceil_div<int64_t>(count, pool.threads()), 16);
  pool.for_ranges(ceil_div(count, share), share * lines.length / 2, [&](int64_t first, int64_t last) {
    for (int64_t line = first * share, end = std::min(last * share, count); line < end;) {
      const int64_t strip = std::min(lines.inner - line % lines.inner, end - line);
      const std::byte* const from = &x.bytes()[lines.start_of(line) * width];
      std::byte* const to = &y.bytes()[lines.start_of(line) * width];
      copy(to, lines.lag == 0 ? from : empty.bytes.data(), nullptr, nullptr, strip, lines.lag == 0 ? 0 : 1);
      for (int64_t i = 1, at = lines.step; i < lines.length; ++i, at += lines.step) {
        combine(to + at * width, to + (at - lines.step) * width, from + (at - lines.lag) * width, nullptr, strip, 0);
      }
      line += strip;
    }
  });
}

void run_scan(KernelContext& c, const Scan& scan) {
  constexpr int64_t many_lines = 24;
  const Shape& shape = c.input(0).shape();
  const int axis = normalize_axis(c.input(1).as_index(), shape.rank());
  const DType dtype = c.output_dtype(0);
  const DType computed = map::computed_type(dtype);
  Tensor y = computed == dtype ? c.output(0) : Tensor(computed, shape);
  if (y.size() > 0) {
    const ScanLines lines(AroundAxis(shape, axis), scan);
    const bool takes_logarithms = scan.total == Total::log_sum_exp;
    if (lines.inner >= many_lines && computed == dtype && !takes_logarithms) {
      return scan_rows(c.input(0), y, lines, scan.total, c.pool());
    }
    const Tensor x = converted(c.input(0), computed, shape, c.pool());
    const ScanLoop loop = scan_loop(scan.total, dtype);
    const int64_t group = takes_logarithms ? 1 : together;
    const int64_t count = y.size() / lines.length;
    const int64_t cycles = (4 + lines.length) * (takes_logarithms ? 60 : computed == dtype ? 1 : 4);
    c.pool().for_ranges(ceil_div(count, group), group * cycles, [&](int64_t first, int64_t last) {
      loop(x.data(), y.data(), lines, first * group, std::min(last * group, count),
           scan.total == Total::product ? 1 : 0);
    });
  }
  c.set_output(0, converted(y, dtype, shape, c.pool()));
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
