// The SIMD loops of reductions.

#include <algorithm>
#include <array>
#include <bit>
#include <limits>

#include "runnel/compute/map/folds.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runnel/compute/map/vector_folds.cc"
#include <hwy/foreach_target.h>

#include "runnel/compute/map/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::map::HWY_NAMESPACE {
namespace {

using enum ScalarOp;

template <ScalarOp Op, class V>
HWY_INLINE V combine(V a, V b) {
  // clang-format off
  if constexpr (Op == add) return hn::Add(a, b);
  else if constexpr (Op == mul) return hn::Mul(a, b);
  else if constexpr (Op == max) return vector_math::max(a, b);
  else return vector_math::min(a, b);
  // clang-format on
}

template <ScalarOp Op, class T>
constexpr T identity() {
  using Limits = std::numeric_limits<T>;
  if constexpr (Op == max) return Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
  if constexpr (Op == min) return Limits::has_infinity ? Limits::infinity() : Limits::max();
  return Op == mul ? 1 : 0;
}

/// Combines `total` with `count` vectors that are `stride` elements apart. Taking four at a time hides the latency.
template <ScalarOp Op, class D, class Lanes>
HWY_INLINE auto fold_vectors(D d, hn::Vec<D> total, const hn::TFromD<D>* x, int64_t count, int64_t stride,
                             Lanes lanes) {
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) {
    const auto first = combine<Op>(lanes.load(d, x + i * stride), lanes.load(d, x + (i + 1) * stride));
    const auto second = combine<Op>(lanes.load(d, x + (i + 2) * stride), lanes.load(d, x + (i + 3) * stride));
    total = combine<Op>(total, combine<Op>(first, second));
  }
  for (; i < count; ++i) total = combine<Op>(total, lanes.load(d, x + i * stride));
  return total;
}

/// Gives the total of the lanes of each of `count` vectors, in one lane each. A round joins neighbouring lanes and
/// packs two vectors into one, so that a vector's worth of rows takes about one round each, and not one for each bit.
template <ScalarOp Op, class D>
HWY_INLINE hn::Vec<D> fold_lanes([[maybe_unused]] D d, hn::Vec<D>* vectors, [[maybe_unused]] int64_t count) {
#if HWY_TARGET != HWY_SCALAR
  for (int64_t spread = lanes_of<D>; spread > 1; spread /= 2, count = (count + 1) / 2) {
    for (int64_t i = 0; i < count; i += 2) {
      const auto low = vectors[i];
      const auto high = vectors[std::min(i + 1, count - 1)];
      vectors[i / 2] = combine<Op>(hn::ConcatEven(d, high, low), hn::ConcatOdd(d, high, low));
    }
  }
#endif
  return vectors[0];
}

template <ScalarOp Op, class T>
void fold_short_rows(T* totals, const T* row, int64_t rows, int64_t columns) {
  const hn::CappedTag<T, 1> one;
  for (T* total = totals; total < totals + rows; ++total, row += columns) {
    auto part = hn::LoadU(one, row);
    for (int64_t i = 1; i < columns; ++i) part = combine<Op>(part, hn::LoadU(one, row + i));
    hn::StoreU(combine<Op>(hn::LoadU(one, total), part), one, total);
  }
}

template <ScalarOp Op, class T>
void fold_each_row(void* totals, const void* matrix, int64_t rows, int64_t columns) {
  constexpr int64_t short_row = 5;
  if (columns <= short_row)
    return fold_short_rows<Op>(static_cast<T*>(totals), static_cast<const T*>(matrix), rows, columns);
  const hn::ScalableTag<T> d;
  constexpr int64_t width = lanes_of<hn::ScalableTag<T>>;
  const auto nothing = hn::Set(d, identity<Op, T>());
  const FirstLanes rest{columns % width};
  const int64_t vectors = columns / width;
  const T* row = static_cast<const T*>(matrix);
  for (int64_t first = 0; first < rows; first += width) {
    const FirstLanes group{std::min(width, rows - first)};
    hn::Vec<decltype(d)> partial[width];
    for (int64_t i = 0; i < group.count; ++i, row += columns) {
      const auto end = rest.count == 0 ? nothing : rest.pad(d, rest.load(d, row + vectors * width), nothing);
      partial[i] = fold_vectors<Op>(d, end, row, vectors, width, AllLanes());
    }
    T* const total = static_cast<T*>(totals) + first;
    group.store(combine<Op>(group.load(d, total), fold_lanes<Op>(d, partial, group.count)), d, total);
  }
}

template <ScalarOp Op, class T>
HWY_NOINLINE void fold_down_columns(T* totals, const T* matrix, int64_t rows, int64_t columns) {
  const hn::ScalableTag<T> d;
  for_each_vector(d, columns, [&](int64_t i, auto lanes) RUNNEL_VECTOR_LAMBDA {
    const T* column = matrix + i;
    // Adding to the total only once keeps it from swallowing the low bits of each row.
    const auto part =
        fold_vectors<Op>(d, lanes.load(d, column), column + columns * (rows > 1), rows - 1, columns, lanes);
    lanes.store(combine<Op>(lanes.load(d, totals + i), part), d, totals + i);
  });
}

/// Narrow rows would leave lanes empty, so a tall matrix is first read as one with several rows side by side.
template <ScalarOp Op, class T>
void fold_each_column(void* totals, const void* matrix, int64_t rows, int64_t columns) {
  constexpr int64_t width = lanes_of<hn::ScalableTag<T>>;
  constexpr int64_t narrow = 2 * width;
  const T* next = static_cast<const T*>(matrix);
  if (columns < narrow && columns % width != 0 && rows >= 4 * width) {
    std::array<T, narrow * width> side_by_side;
    // The fewest rows that fill whole vectors, so that memory is read as nearly in order as it can be.
    const int64_t abreast = width >> std::countr_zero(static_cast<uint64_t>(columns));
    const int64_t wide = columns * abreast;
    std::copy_n(next, wide, side_by_side.data());
    fold_down_columns<Op>(side_by_side.data(), next + wide, rows / abreast - 1, wide);
    fold_down_columns<Op>(static_cast<T*>(totals), side_by_side.data(), abreast, columns);
    next += rows / abreast * wide;
    rows %= abreast;
  }
  if (rows > 0) fold_down_columns<Op>(static_cast<T*>(totals), next, rows, columns);
}

/// Combines as many whole vectors as `row` has from `at` on, and gives where they end.
template <ScalarOp Op, class D, class T>
HWY_INLINE int64_t combine_whole_vectors(D d, T* total, const T* row, int64_t at, int64_t end) {
  for (; at + lanes_of<D> <= end; at += lanes_of<D>) {
    hn::StoreU(combine<Op>(hn::LoadU(d, total + at), hn::LoadU(d, row + at)), d, total + at);
  }
  return at;
}

/// A row ends in shorter vectors. A load cannot take its value straight from a masked store, which would stall a place
/// that soon comes again.
template <ScalarOp Op, class T>
void fold_into_places(void* totals, const void* matrix, const Placement& placement) {
  T* const to = static_cast<T*>(totals);
  const T* const from = static_cast<const T*>(matrix);
  const int64_t columns = placement.columns;
  if (columns == 1) {
    return placement.for_each([=](int64_t place, int64_t source) HWY_ATTR {
      combine_whole_vectors<Op>(hn::CappedTag<T, 1>(), to + place, from + source, 0, 1);
    });
  }
  placement.for_each([=](int64_t place, int64_t source) HWY_ATTR {
    T* const total = to + place * columns;
    const T* const row = from + source * columns;
    int64_t at = combine_whole_vectors<Op>(hn::ScalableTag<T>(), total, row, 0, columns);
    at = combine_whole_vectors<Op>(hn::CappedTag<T, 16 / sizeof(T)>(), total, row, at, columns);
    combine_whole_vectors<Op>(hn::CappedTag<T, 1>(), total, row, at, columns);
  });
}

template <ScalarOp Op, class T>
constexpr VectorFolds folds_of{{fold_each_row<Op, T>, fold_each_column<Op, T>}, fold_into_places<Op, T>};

/// A row of complex numbers is added as one of twice as many reals.
template <class T>
struct ComplexSums {
  static void each_row(void* totals, const void* matrix, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; ++row) {
      each_column(static_cast<T*>(totals) + 2 * row, static_cast<const T*>(matrix) + 2 * row * columns, columns, 1);
    }
  }
  static void each_column(void* totals, const void* matrix, int64_t rows, int64_t columns) {
    fold_each_column<add, T>(totals, matrix, rows, 2 * columns);
  }
  static void into_places(void* totals, const void* matrix, const Placement& placement) {
    Placement of_reals = placement;
    of_reals.columns *= 2;
    fold_into_places<add, T>(totals, matrix, of_reals);
  }

  static constexpr VectorFolds folds{{each_row, each_column}, into_places};
};

template <class T>
VectorFolds extreme_folds(ScalarOp op) {
  return op == max ? folds_of<max, T> : op == min ? folds_of<min, T> : VectorFolds{};
}

template <class T>
VectorFolds float_folds(ScalarOp op) {
  return op == add ? folds_of<add, T> : op == mul ? folds_of<mul, T> : extreme_folds<T>(op);
}

}  // namespace

VectorFolds folds_for(ScalarOp op, DType dtype) {
  if (dtype == DType::float32) return float_folds<float>(op);
  if (dtype == DType::float64) return float_folds<double>(op);
  // One lane at a time, the scalar loops do as well.
#if HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128
  if (op == add) {
    if (dtype == DType::int32 || dtype == DType::uint32) return folds_of<add, uint32_t>;
    if (dtype == DType::int64 || dtype == DType::uint64) return folds_of<add, uint64_t>;
    if (dtype == DType::complex64) return ComplexSums<float>::folds;
    if (dtype == DType::complex128) return ComplexSums<double>::folds;
  }
  if (dtype == DType::int32) return extreme_folds<int32_t>(op);
  if (dtype == DType::int64) return extreme_folds<int64_t>(op);
  if (dtype == DType::uint8) return extreme_folds<uint8_t>(op);
  if (dtype == DType::boolean && op == logical_or) return folds_of<max, uint8_t>;
  if (dtype == DType::boolean && op == logical_and) return folds_of<min, uint8_t>;
#endif
  return {};
}

}  // namespace runnel::map::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel::map {

HWY_EXPORT(folds_for);

VectorFolds vector_folds(ScalarOp op, DType dtype) { return HWY_DYNAMIC_DISPATCH(folds_for)(op, dtype); }

PlacedFold::PlacedFold(ScalarOp op, DType dtype)
    : all_rows_(vector_folds(op, dtype).into_places),
      one_row_(all_rows_ ? nullptr : find_loop(op, dtype)),
      width_(static_cast<int64_t>(size_of(dtype))) {}

void PlacedFold::operator()(void* totals, const void* matrix, const Placement& placement) const {
  if (all_rows_) return all_rows_(totals, matrix, placement);
  const int64_t row_bytes = placement.columns * width_;
  placement.for_each([&](int64_t place, int64_t source) {
    std::byte* const total = static_cast<std::byte*>(totals) + place * row_bytes;
    one_row_(total, total, static_cast<const std::byte*>(matrix) + source * row_bytes, nullptr, placement.columns, 0);
  });
}

}  // namespace runnel::map
#endif
