// The SIMD loops of reductions.

#include <algorithm>
#include <array>
#include <bit>
#include <limits>

#include "runnel/compute/map/folds.h"
#include "runnel/tensor/dispatch.h"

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

/// Joins neighbouring lanes, and packs two vectors into one.
template <ScalarOp Op, class V>
HWY_INLINE V join_neighbours(V low, [[maybe_unused]] V high) {
#if HWY_TARGET == HWY_SCALAR
  return low;
#else
  const hn::DFromV<V> d;
  return combine<Op>(hn::ConcatEven(d, high, low), hn::ConcatOdd(d, high, low));
#endif
}

template <ScalarOp Op, int64_t Count, class V>
HWY_INLINE V join_all(const V* vectors) {
  // clang-format off
  if constexpr (Count == 1) return *vectors;
  else return join_neighbours<Op>(join_all<Op, Count / 2>(vectors), join_all<Op, Count / 2>(vectors + Count / 2));
  // clang-format on
}

/// Gives the total of the lanes of each of `count` vectors, in one lane each. A vector's worth of rows takes about one
/// join each, and not one for each bit. The last rounds of a whole group stay in registers.
template <ScalarOp Op, class D>
HWY_INLINE hn::Vec<D> fold_lanes(D, hn::Vec<D>* vectors, int64_t count) {
  constexpr int64_t unrolled = std::min<int64_t>(lanes_of<D>, 16);
  for (int64_t spread = lanes_of<D>; spread > 1; spread /= 2, count = (count + 1) / 2) {
    if (spread == unrolled && count == unrolled) return join_all<Op, unrolled>(vectors);
    for (int64_t i = 0; i < count; i += 2) {
      vectors[i / 2] = join_neighbours<Op>(vectors[i], vectors[std::min(i + 1, count - 1)]);
    }
  }
  return vectors[0];
}

/// Each element is `Parts` numbers.
template <ScalarOp Op, size_t Parts = 1, class T>
void fold_short_rows(T* totals, const T* row, int64_t rows, int64_t columns) {
  const hn::CappedTag<T, Parts> one;
  for (T* total = totals; total < totals + rows * Parts; total += Parts, row += columns * Parts) {
    auto part = hn::LoadU(one, row);
    for (int64_t i = 1; i < columns; ++i) part = combine<Op>(part, hn::LoadU(one, row + i * Parts));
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
    const auto fold_rows = [&](int64_t whole) RUNNEL_VECTOR_LAMBDA {
      for (int64_t i = 0; i < group.count; ++i, row += columns) {
        const auto end = rest.count == 0 ? nothing : rest.pad(d, rest.load(d, row + whole * width), nothing);
        partial[i] = fold_vectors<Op>(d, end, row, whole, width, AllLanes());
      }
    };
    // The loops over a short row would cost more than its arithmetic.
    vectors == 0 ? fold_rows(0) : vectors == 1 ? fold_rows(1) : fold_rows(vectors);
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

/// For rows of at most 16 bytes. A wider load would mostly straddle two cache lines. The totals go one at a time, since
/// those of the next matrix lie just after, and their load would wait for a masked store.
template <ScalarOp Op, class T>
void fold_down_few_columns(T* totals, const T* matrix, int64_t rows, int64_t columns) {
  using D = hn::CappedTag<T, 16 / sizeof(T)>;
  const FirstLanes lanes{columns};
  std::array<T, lanes_of<D>> parts;
  const auto nothing = hn::Set(D(), identity<Op, T>());
  hn::StoreU(fold_vectors<Op>(D(), nothing, matrix, rows, columns, lanes), D(), parts.data());
  fold_short_rows<Op>(totals, parts.data(), columns, 1);
}

/// Narrow rows would leave lanes empty, so a tall matrix is first read as one with several rows side by side. That goes
/// a band at a time, so that memory is read nearly in order.
template <ScalarOp Op, class T>
void fold_each_column(void* totals, const void* matrix, int64_t rows, int64_t columns) {
  constexpr int64_t width = lanes_of<hn::ScalableTag<T>>;
  constexpr int64_t max_wide = 2 * width * width;
  const T* next = static_cast<const T*>(matrix);
  // The fewest rows that fill whole vectors.
  const int64_t abreast = std::max<int64_t>(width >> std::countr_zero(static_cast<uint64_t>(columns)), 1);
  const int64_t wide = columns * abreast;
  if (columns != width && wide <= max_wide && rows >= 4 * width) {
    std::array<T, max_wide> side_by_side;
    std::copy_n(next, wide, side_by_side.data());
    const int64_t height = rows / abreast;
    const int64_t band = wide <= 2 * width ? height : 9;
    for (int64_t row = 1; row < height; row += band) {
      fold_down_columns<Op>(side_by_side.data(), next + row * wide, std::min(band, height - row), wide);
    }
    fold_down_columns<Op>(static_cast<T*>(totals), side_by_side.data(), abreast, columns);
    next += height * wide;
    rows %= abreast;
  }
  // Elsewhere a part of a short vector is loaded through memory.
  if (HWY_TARGET == HWY_AVX3 && columns * sizeof(T) <= 16) {
    return fold_down_few_columns<Op>(static_cast<T*>(totals), next, rows, columns);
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
    constexpr int64_t short_row = 32;
    if (columns <= short_row) {
      return fold_short_rows<add, 2>(static_cast<T*>(totals), static_cast<const T*>(matrix), rows, columns);
    }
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

/// Sums and products wrap, so the sign makes no difference to them.
template <class T>
VectorFolds integer_folds(ScalarOp op) {
  using Word = std::make_unsigned_t<T>;
  if constexpr (sizeof(T) >= 4) {
    if (op == mul) return folds_of<mul, Word>;
  }
  return op == add ? folds_of<add, Word> : extreme_folds<T>(op);
}

}  // namespace

VectorFolds folds_for(ScalarOp op, DType dtype) {
  if (dtype == DType::float32) return float_folds<float>(op);
  if (dtype == DType::float64) return float_folds<double>(op);
  // One lane at a time, the scalar loops do as well.
#if HWY_TARGET != HWY_SCALAR
  if (integers.contains(dtype)) {
    VectorFolds found;
    dispatch<Integers>(dtype, [&]<class T>() { found = integer_folds<T>(op); });
    return found;
  }
  if (dtype == DType::complex64 && op == add) return ComplexSums<float>::folds;
  if (dtype == DType::complex128 && op == add) return ComplexSums<double>::folds;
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
