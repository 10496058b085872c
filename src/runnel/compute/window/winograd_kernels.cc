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

/// Applies `Transform` down each column of a square, and then along each row. `load_column(j)` gives a column, and
/// `store_row(i, line)` takes a row.
template <int From, int To, Line<To> (*Transform)(const Line<From>&), class Load, class Store>
HWY_INLINE void transform_square(int64_t rows, const Load& load_column, const Store& store_row) {
  Line<From> halfway[To];
  RUNNEL_UNROLL
  for (int j = 0; j < From; ++j) {
    const Line<To> column = Transform(load_column(j));
    RUNNEL_UNROLL
    for (int i = 0; i < To; ++i) halfway[i].at[j] = column.at[i];
  }
  RUNNEL_UNROLL
  for (int i = 0; i < To; ++i) {
    if (i < rows) store_row(i, Transform(halfway[i]));
  }
}

template <int From, int To, Line<To> (*Transform)(const Line<From>&)>
void expand(const float* from, const Patch& given, int64_t channels, float* to, int64_t point_stride) {
  const Patch patch = given;
  for (int64_t channel = 0; channel < channels; channel += lanes) {
    const auto load_column = [&](int j) RUNNEL_VECTOR_LAMBDA {
      const int64_t top = patch.corner + j * patch.column_stride + channel;
      const int64_t end = j >= patch.columns.begin && j < patch.columns.end ? patch.rows.end : 0;
      Line<From> column;
      RUNNEL_UNROLL
      for (int i = 0; i < From; ++i) {
        const bool exists = i >= patch.rows.begin && i < end;
        column.at[i] = HWY_LIKELY(exists) ? hn::LoadU(Tag(), from + (top + i * patch.row_stride)) : hn::Zero(Tag());
      }
      return column;
    };
    const auto store_row = [&](int i, const Line<To>& row) RUNNEL_VECTOR_LAMBDA {
      RUNNEL_UNROLL
      for (int j = 0; j < To; ++j) hn::StoreU(row.at[j], Tag(), to + (i * To + j) * point_stride + channel);
    };
    transform_square<From, To, Transform>(To, load_column, store_row);
  }
}

template <int From, int To, Line<To> (*Transform)(const Line<From>&)>
bool reduce(const float* from, int64_t point_stride, int64_t channels, const Target<float>& to, const Patch& given) {
  const Patch patch = given;
  // Zero times a sum is NaN unless the sum is finite.
  Vector probe = hn::Zero(Tag());
  for (int64_t channel = 0; channel < channels; channel += lanes) {
    const auto load_column = [&](int j) RUNNEL_VECTOR_LAMBDA {
      Line<From> column;
      RUNNEL_UNROLL
      for (int i = 0; i < From; ++i) column.at[i] = hn::LoadU(Tag(), from + (i * From + j) * point_stride + channel);
      return column;
    };
    const auto store_row = [&](int i, const Line<To>& row) RUNNEL_VECTOR_LAMBDA {
      Vector sums[To][1];
      int64_t offsets[To];
      Vector total = hn::Zero(Tag());
      // A pixel that does not exist repeats the last one that does, so that the whole row is stored alike.
      RUNNEL_UNROLL
      for (int j = 0; j < To; ++j) {
        const bool exists = j == 0 || j < patch.columns.end;
        sums[j][0] = exists ? row.at[j] : sums[j - 1][0];
        offsets[j] = exists ? patch.corner + i * patch.row_stride + j * patch.column_stride : offsets[j - 1];
        total = j == 0 ? row.at[0] : total + row.at[j];
      }
      probe = hn::MulAdd(total, hn::Zero(Tag()), probe);
      store_sums(sums, to, offsets, channel, AllLanes());
    };
    transform_square<From, To, Transform>(std::min<int64_t>(patch.rows.end, To), load_column, store_row);
  }
  return hn::AllTrue(Tag(), probe == hn::Zero(Tag()));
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
