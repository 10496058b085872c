#include "runnel/compute/window/winograd_kernels.h"

#include <algorithm>
#include <array>

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runnel/compute/window/winograd_kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "runnel/compute/product/store-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace runnel::HWY_NAMESPACE {
namespace {

using Tag = hn::ScalableTag<float>;
using Vector = hn::Vec<Tag>;
constexpr int64_t lanes = lanes_of<Tag>;

template <int Size>
struct Line {
  Vector at[Size];
};

HWY_INLINE Vector times(float factor, Vector x) { return hn::Set(Tag(), factor) * x; }
HWY_INLINE Vector plus_times(Vector sum, float factor, Vector x) { return hn::MulAdd(hn::Set(Tag(), factor), x, sum); }

/// F(2, 3), which interpolates at 0, 1, -1 and infinity.
struct SmallTile {
  static constexpr int size = 2;

  static HWY_INLINE Line<4> input(const Line<4>& line) {
    const auto& d = line.at;
    return {{d[0] - d[2], d[2] + d[1], d[2] - d[1], d[3] - d[1]}};
  }
  static HWY_INLINE Line<4> filter(const Line<3>& line) {
    const auto& g = line.at;
    const Vector even = times(0.5F, g[0] + g[2]);
    return {{g[0], plus_times(even, 0.5F, g[1]), plus_times(even, -0.5F, g[1]), g[2]}};
  }
  static HWY_INLINE Line<2> output(const Line<4>& line) {
    const auto& s = line.at;
    return {{s[0] + (s[1] + s[2]), s[3] + (s[1] - s[2])}};
  }
  static HWY_INLINE Line<4> upstream(const Line<2>& line) {
    const auto& y = line.at;
    return {{y[0], y[0] + y[1], y[0] - y[1], y[1]}};
  }
  static HWY_INLINE Line<3> filter_adjoint(const Line<4>& line) {
    const auto& s = line.at;
    const Vector even = times(0.5F, s[1] + s[2]);
    return {{s[0] + even, times(0.5F, s[1] - s[2]), s[3] + even}};
  }
};

/// F(4, 3), which interpolates at 0, ±a, ±b and infinity. Points on either side of 1 keep the transforms better
/// conditioned than the usual ±1 and ±2, and the powers of these two are exact in float.
struct LargeTile {
  static constexpr int size = 4;
  static constexpr float a = 0.625F;
  static constexpr float b = 1.5F;
  // The reciprocals of Lagrange's denominators.
  static constexpr float weight_0 = 1 / (a * a * b * b);
  static constexpr float weight_a = 1 / (2 * a * a * (a * a - b * b));
  static constexpr float weight_b = 1 / (2 * b * b * (b * b - a * a));

  static HWY_INLINE Line<6> input(const Line<6>& line) {
    const auto& d = line.at;
    const Vector even_a = plus_times(d[4], -b * b, d[2]);
    const Vector odd_a = plus_times(d[3], -b * b, d[1]);
    const Vector even_b = plus_times(d[4], -a * a, d[2]);
    const Vector odd_b = plus_times(d[3], -a * a, d[1]);
    return {{plus_times(even_a, -a * a, plus_times(d[2], -b * b, d[0])), plus_times(even_a, a, odd_a),
             plus_times(even_a, -a, odd_a), plus_times(even_b, b, odd_b), plus_times(even_b, -b, odd_b),
             plus_times(plus_times(d[5], -b * b, d[3]), -a * a, odd_a)}};
  }
  static HWY_INLINE Line<6> filter(const Line<3>& line) {
    const auto& g = line.at;
    const Vector even_a = times(weight_a, plus_times(g[0], a * a, g[2]));
    const Vector even_b = times(weight_b, plus_times(g[0], b * b, g[2]));
    return {{times(weight_0, g[0]), plus_times(even_a, weight_a * a, g[1]), plus_times(even_a, -weight_a * a, g[1]),
             plus_times(even_b, weight_b * b, g[1]), plus_times(even_b, -weight_b * b, g[1]), g[2]}};
  }
  static HWY_INLINE Line<4> output(const Line<6>& line) {
    const auto& s = line.at;
    const Vector even_a = s[1] + s[2];
    const Vector odd_a = s[1] - s[2];
    const Vector even_b = s[3] + s[4];
    const Vector odd_b = s[3] - s[4];
    return {{s[0] + even_a + even_b, plus_times(times(a, odd_a), b, odd_b),
             plus_times(times(a * a, even_a), b * b, even_b),
             plus_times(plus_times(s[5], a * a * a, odd_a), b * b * b, odd_b)}};
  }
  static HWY_INLINE Line<6> upstream(const Line<4>& line) {
    const auto& y = line.at;
    const Vector even_a = plus_times(y[0], a * a, y[2]);
    const Vector odd_a = plus_times(y[1], a * a, y[3]);
    const Vector even_b = plus_times(y[0], b * b, y[2]);
    const Vector odd_b = plus_times(y[1], b * b, y[3]);
    return {{y[0], plus_times(even_a, a, odd_a), plus_times(even_a, -a, odd_a), plus_times(even_b, b, odd_b),
             plus_times(even_b, -b, odd_b), y[3]}};
  }
  static HWY_INLINE Line<3> filter_adjoint(const Line<6>& line) {
    const auto& s = line.at;
    const Vector even_a = times(weight_a, s[1] + s[2]);
    const Vector even_b = times(weight_b, s[3] + s[4]);
    return {{plus_times(even_a + even_b, weight_0, s[0]),
             plus_times(times(weight_a * a, s[1] - s[2]), weight_b * b, s[3] - s[4]),
             plus_times(plus_times(s[5], a * a, even_a), b * b, even_b)}};
  }
};

/// Applies `Transform` along each row of a square, and then down each column. `load_row(i)` gives a row, and
/// `store_column(j, line)` takes a column.
template <int From, int To, Line<To> (*Transform)(const Line<From>&), class Load, class Store>
HWY_INLINE void transform_square(const Load& load_row, const Store& store_column) {
  Line<From> halfway[To];
  RUNNEL_UNROLL
  for (int i = 0; i < From; ++i) {
    const Line<To> row = Transform(load_row(i));
    RUNNEL_UNROLL
    for (int j = 0; j < To; ++j) halfway[j].at[i] = row.at[j];
  }
  RUNNEL_UNROLL
  for (int j = 0; j < To; ++j) store_column(j, Transform(halfway[j]));
}

/// A bit for each of the first `Size` numbers that is in `range`.
template <int Size>
HWY_INLINE uint32_t bits_of(Range range) {
  const auto below = [](int64_t end) { return (1U << std::clamp<int64_t>(end, 0, Size)) - 1; };
  return below(range.end) & ~below(range.begin);
}

/// Calls `body(number in row-major order, offset)` for each pixel of a square that exists.
template <class Body>
HWY_INLINE void for_each_existing(const Patch patch, int64_t side, const Body& body) {
  for (int64_t i = std::max<int64_t>(patch.rows.begin, 0); i < std::min(patch.rows.end, side); ++i) {
    for (int64_t j = std::max<int64_t>(patch.columns.begin, 0); j < std::min(patch.columns.end, side); ++j) {
      body(i * side + j, patch.corner + i * patch.row_stride + j * patch.column_stride);
    }
  }
}

// This and `reduce_vector` are not inlined, or the compiler would work out and spill every address ahead of the loop.
template <int From, int To, Line<To> (*Transform)(const Line<From>&)>
HWY_NOINLINE void expand_vector(const float* from, const Patch& patch, uint32_t rows, uint32_t columns, float* to,
                                int64_t point_stride) {
  constexpr uint32_t all = (1U << From) - 1;
  const int64_t step = patch.column_stride;
  const auto load_row = [&](int i) RUNNEL_VECTOR_LAMBDA {
    const int64_t left = patch.corner + i * patch.row_stride;
    const uint32_t present = rows >> i & 1 ? columns : 0;
    Line<From> row;
    if (HWY_LIKELY(present == all)) {
      RUNNEL_UNROLL
      for (int j = 0; j < From; ++j) row.at[j] = hn::LoadU(Tag(), from + left + j * step);
    } else {
      RUNNEL_UNROLL
      for (int j = 0; j < From; ++j) {
        row.at[j] = present >> j & 1 ? hn::LoadU(Tag(), from + (left + j * step)) : hn::Zero(Tag());
      }
    }
    return row;
  };
  transform_square<From, To, Transform>(load_row, [&](int j, const Line<To>& column) RUNNEL_VECTOR_LAMBDA {
    RUNNEL_UNROLL
    for (int i = 0; i < To; ++i) hn::StoreU(column.at[i], Tag(), to + (j * To + i) * point_stride);
  });
}

/// Copies `count` channels of each pixel of a square that exists into a vector of its own.
HWY_NOINLINE void widen_existing(const float* from, const Patch& patch, int64_t side, int64_t count, float* to) {
  for_each_existing(patch, side, [&](int64_t pixel, int64_t offset) RUNNEL_VECTOR_LAMBDA {
    hn::Store(FirstLanes{count}.load(Tag(), from + offset), Tag(), to + pixel * lanes);
  });
}

template <int From, int To, Line<To> (*Transform)(const Line<From>&)>
void expand(const float* from, const Patch& patch, int64_t channels, float* to, int64_t point_stride) {
  const uint32_t rows = bits_of<From>(patch.rows);
  const uint32_t columns = bits_of<From>(patch.columns);
  int64_t channel = 0;
  for (; channel + lanes <= channels; channel += lanes) {
    expand_vector<From, To, Transform>(from + channel, patch, rows, columns, to + channel, point_stride);
  }
  if (channel == channels) return;
  HWY_ALIGN float pixels[From * From * lanes];
  widen_existing(from + channel, patch, From, channels - channel, pixels);
  expand_vector<From, To, Transform>(pixels, {0, From * lanes, lanes}, rows, columns, to + channel, point_stride);
}

/// Stores those of a square of vectors that exist, and returns whether they are finite.
template <class Access>
HWY_NOINLINE bool store_existing(const float* pixels, int64_t side, const Target<float> to, const Patch& patch,
                                 int64_t channel, Access access) {
  Vector total = hn::Zero(Tag());
  for_each_existing(patch, side, [&](int64_t pixel, int64_t offset) RUNNEL_VECTOR_LAMBDA {
    Vector sum[1][1] = {{hn::Load(Tag(), pixels + pixel * lanes)}};
    total += sum[0][0];
    store_sums(sum, to, {offset}, channel, access);
  });
  return hn::AllTrue(Tag(), hn::IsFinite(access.pad(Tag(), total, hn::Zero(Tag()))));
}

template <int From, int To, Line<To> (*Transform)(const Line<From>&)>
HWY_NOINLINE bool reduce_vector(const float* from, int64_t point_stride, int64_t channel, int64_t count,
                                const Target<float>& to, const Patch& patch, bool is_whole) {
  // Points are in column-major order, so this goes down the columns first.
  const auto load_column = [&](int j) RUNNEL_VECTOR_LAMBDA {
    Line<From> column;
    RUNNEL_UNROLL
    for (int i = 0; i < From; ++i) column.at[i] = hn::LoadU(Tag(), from + (j * From + i) * point_stride);
    return column;
  };
  Vector sums[To * To][1];
  transform_square<From, To, Transform>(load_column, [&](int i, const Line<To>& row) RUNNEL_VECTOR_LAMBDA {
    RUNNEL_UNROLL
    for (int j = 0; j < To; ++j) sums[i * To + j][0] = row.at[j];
  });
  if (!is_whole || count < lanes) {
    HWY_ALIGN float pixels[To * To * lanes];
    RUNNEL_UNROLL
    for (int i = 0; i < To * To; ++i) hn::Store(sums[i][0], Tag(), pixels + i * lanes);
    return count < lanes ? store_existing(pixels, To, to, patch, channel, FirstLanes{count})
                         : store_existing(pixels, To, to, patch, channel, AllLanes());
  }
  int64_t offsets[To * To];
  Vector total = hn::Zero(Tag());
  RUNNEL_UNROLL
  for (int i = 0; i < To; ++i) {
    Vector row_total = sums[i * To][0];
    RUNNEL_UNROLL
    for (int j = 0; j < To; ++j) {
      offsets[i * To + j] = patch.corner + i * patch.row_stride + j * patch.column_stride;
      if (j > 0) row_total += sums[i * To + j][0];
    }
    total += row_total;
  }
  store_sums(sums, to, offsets, channel, AllLanes());
  return hn::AllTrue(Tag(), hn::IsFinite(total));
}

template <int From, int To, Line<To> (*Transform)(const Line<From>&)>
bool reduce(const float* from, int64_t point_stride, int64_t channels, const Target<float>& to, const Patch& patch) {
  const bool is_whole =
      patch.rows.begin <= 0 && patch.columns.begin <= 0 && patch.rows.end >= To && patch.columns.end >= To;
  bool all_finite = true;
  for (int64_t channel = 0; channel < channels; channel += lanes) {
    all_finite &= reduce_vector<From, To, Transform>(from + channel, point_stride, channel, channels - channel, to,
                                                     patch, is_whole);
  }
  return all_finite;
}

template <class Tile, int Size = Tile::size>
constexpr WinogradKernels kernels_for{Size,
                                      expand<Size + 2, Size + 2, Tile::input>,
                                      expand<3, Size + 2, Tile::filter>,
                                      reduce<Size + 2, Size, Tile::output>,
                                      expand<Size, Size + 2, Tile::upstream>,
                                      reduce<Size + 2, 3, Tile::filter_adjoint>};

}  // namespace

const WinogradKernels* kernels_for_tile(int64_t tile) {
  return tile == SmallTile::size ? &kernels_for<SmallTile> : &kernels_for<LargeTile>;
}

}  // namespace runnel::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel {

HWY_EXPORT(kernels_for_tile);

const WinogradKernels& winograd_kernels(int64_t tile) { return *HWY_DYNAMIC_DISPATCH(kernels_for_tile)(tile); }

}  // namespace runnel
#endif
