#include "runnel/compute/product/kernels.h"

#include <algorithm>
#include <array>
#include <bit>

#include "runnel/base/memory.h"
#include "runnel/compute/fetch_queue.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runnel/compute/product/kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "runnel/compute/product/store-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace runnel::HWY_NAMESPACE {
namespace {

constexpr int panel_vectors = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON ? 4 : 2;

template <class T>
struct Kernels {
  using Tag = hn::ScalableTag<T>;
  using Vector = hn::Vec<Tag>;
  static constexpr int64_t lanes = lanes_of<Tag>;
  // Some processors split a vector of 512 bits in two, and so take half the time over half of one.
  static constexpr bool has_cheap_halves = HWY_TARGET == HWY_AVX3 && std::is_same_v<T, float>;
  using Half = std::conditional_t<has_cheap_halves, hn::Half<Tag>, Tag>;

  /// A walk through memory that will be needed soon. It is an integer because it may pass the end of an array.
  struct Lookahead {
    uintptr_t address;
    uintptr_t step;
  };

  /// At each step of a tile. Two tiles are enough to fetch a panel.
  template <int Vectors>
  static constexpr int fetched_lines = Vectors * sizeof(Vector) > 2 * cache_line_bytes ? 2 : 1;

  static HWY_NOINLINE void sum_row(const T* parts, int64_t count, int64_t stride, int64_t columns,
                                   const Target<T>& target, int64_t offset) {
    for_each_vector(Tag(), columns, [&](int64_t column, auto access) RUNNEL_VECTOR_LAMBDA {
      Vector total[1][1] = {{access.load(Tag(), parts + column)}};
      for (int64_t part = 1; part < count; ++part) total[0][0] += access.load(Tag(), parts + part * stride + column);
      store_sums(total, target, {offset}, column, access);
    });
  }

  static void sum(const T* parts, int64_t count, int64_t stride, int64_t columns, const Target<T>& target) {
    sum_row(parts, count, stride, columns, target, 0);
  }

  static HWY_NOINLINE void prefetch_target(const PanelProduct<T>& product, int64_t first_row) {
    const Target<T>& target = product.target;
    for (int64_t row = first_row; row < std::min(first_row + tile_rows, product.rows); ++row) {
      const int64_t start = target.rows[row];
      for (int64_t at = start; at < start + product.columns; at += cache_line_bytes / sizeof(T)) {
        __builtin_prefetch(target.data + at);
        if (target.residual) __builtin_prefetch(target.residual + at);
        if (target.gate) __builtin_prefetch(target.gate + at);
      }
    }
  }

  /// Stores one vector of each row, or as much of it as lies within the columns.
  template <int Rows>
  static HWY_NOINLINE void store_column(const T* vectors, const PanelProduct<T>& product,
                                        const int64_t (&offsets)[Rows], int64_t column) {
    Vector sums[Rows][1];
    RUNNEL_UNROLL
    for (int row = 0; row < Rows; ++row) sums[row][0] = hn::Load(Tag(), vectors + row * lanes);
    if (column + lanes <= product.columns) return store_sums(sums, product.target, offsets, column, AllLanes());
    store_sums(sums, product.target, offsets, column, FirstLanes{product.columns - column});
  }

  template <int Rows, int Vectors>
  static HWY_INLINE void store_tile(Vector (&sums)[Rows][Vectors], const PanelProduct<T>& product, int64_t first_row) {
    int64_t offsets[Rows];
    RUNNEL_UNROLL
    for (int row = 0; row < Rows; ++row) offsets[row] = product.target.rows[first_row + row];
    if (product.columns == Vectors * lanes) return store_sums(sums, product.target, offsets, 0, AllLanes());

    HWY_ALIGN T ragged[Vectors][Rows * lanes];
    int64_t ragged_offsets[Rows];
    RUNNEL_UNROLL
    for (int row = 0; row < Rows; ++row) {
      ragged_offsets[row] = offsets[row];
      RUNNEL_UNROLL
      for (int i = 0; i < Vectors; ++i) hn::Store(sums[row][i], Tag(), ragged[i] + row * lanes);
    }
    for (int i = 0; i < Vectors; ++i) store_column(ragged[i], product, ragged_offsets, i * lanes);
  }

  /// With `EndsInHalf`, only the lower half of the last vector is computed.
  template <int Rows, int Vectors, bool EndsInHalf = false>
  static HWY_NOINLINE void multiply_tile(const PanelProduct<T>& product, int64_t first_row, Lookahead ahead) {
    const LeftRows<T>& left = product.left;
    const T* rows[Rows];
    constexpr int whole = EndsInHalf ? Vectors - 1 : Vectors;
    Vector sums[Rows][Vectors];
    [[maybe_unused]] hn::Vec<Half> halves[Rows];
    RUNNEL_UNROLL
    for (int row = 0; row < Rows; ++row) {
      halves[row] = hn::Zero(Half());
      rows[row] = left.data + left.rows[first_row + row];
      RUNNEL_UNROLL
      for (int i = 0; i < Vectors; ++i) sums[row][i] = hn::Zero(Tag());
    }
    const T* panel = product.panel;
    const int64_t* panel_run = product.panel_runs;
    for (int64_t at : left.runs) {
      if (panel_run) panel = product.panel + *panel_run++;
      for (const int64_t end = at + left.run_length * left.step; at != end; at += left.step) {
        Vector right[Vectors];
        RUNNEL_UNROLL
        for (int i = 0; i < Vectors; ++i) right[i] = hn::LoadU(Tag(), panel + i * lanes);
        panel += product.panel_stride;
        if constexpr (Rows > 2) {
          RUNNEL_UNROLL
          for (int line = 0; line < fetched_lines<Vectors>; ++line) {
            __builtin_prefetch(std::bit_cast<const void*>(ahead.address + line * cache_line_bytes), 0, 2);
          }
          ahead.address += ahead.step;
        }
        RUNNEL_UNROLL
        for (int row = 0; row < Rows; ++row) {
          const Vector factor = hn::Set(Tag(), rows[row][at]);
          RUNNEL_UNROLL
          for (int i = 0; i < whole; ++i) sums[row][i] = hn::MulAdd(factor, right[i], sums[row][i]);
          if constexpr (EndsInHalf) {
            const auto half_factor = whole > 0 ? LowerHalf(factor) : hn::Set(Half(), rows[row][at]);
            halves[row] = hn::MulAdd(half_factor, LowerHalf(right[whole]), halves[row]);
          }
        }
      }
    }
    if constexpr (EndsInHalf) {
      RUNNEL_UNROLL
      for (int row = 0; row < Rows; ++row) sums[row][whole] = ZeroExtendVector(Tag(), halves[row]);
    }
    store_tile(sums, product, first_row);
  }

  template <int Vectors>
  static void multiply_rows(const PanelProduct<T>& product) {
    // A tile of one or two rows is bound by its loads, so it shares out the rows of the last full tile.
    const int64_t tiles = std::max<int64_t>(product.rows - (product.rows % tile_rows > 0 ? 3 : 0), 0) / tile_rows;
    const Upcoming& upcoming = product.upcoming;
    const Lookahead nothing{std::bit_cast<uintptr_t>(product.panel), 0};
    Lookahead ahead = nothing;
    FetchQueue* const queue = FetchQueue::current();
    const int64_t depth = product.left.depth();
    // The tiles share the fetching evenly, since memory is often barely fast enough. A queue gets the later ones.
    if (int64_t fetchers = (product.rows + 3) / tile_rows; fetchers > 0 && upcoming.bytes > 0) {
      if (queue && !queue->empty()) fetchers = std::min(fetchers, std::max<int64_t>(fetchers / 4, 4));
      const int64_t steps = std::max<int64_t>(fetchers * depth, 1);
      ahead = {upcoming.address,
               static_cast<uintptr_t>(upcoming.stride ? upcoming.stride : ceil_div(upcoming.bytes, steps))};
    }
    const auto multiply_full_tile = product.columns <= Vectors * lanes - lanes / 2
                                        ? multiply_tile<tile_rows, Vectors, has_cheap_halves>
                                        : multiply_tile<tile_rows, Vectors>;
    int64_t row = 0;
    for (; row < tiles * tile_rows; row += tile_rows) {
      if (product.prefetch_target) prefetch_target(product, row);
      const bool serves_queue = ahead.step == 0 && queue && !queue->empty();
      multiply_full_tile(product, row,
                         serves_queue ? Lookahead{queue->take(depth * cache_line_bytes), cache_line_bytes} : ahead);
      ahead.address += upcoming.stride ? fetched_lines<Vectors> * cache_line_bytes : ahead.step * depth;
      if (ahead.address - upcoming.address >= static_cast<uintptr_t>(upcoming.bytes)) ahead = nothing;
    }
    switch (product.rows - row) {
      case 1:
        return multiply_tile<1, Vectors>(product, row, ahead);
      case 2:
        return multiply_tile<2, Vectors>(product, row, ahead);
      case 3:
        return multiply_tile<3, Vectors>(product, row, ahead);
      case 4:
        return multiply_tile<4, Vectors>(product, row, ahead);
      case 5:
        multiply_tile<3, Vectors>(product, row, ahead);
        return multiply_tile<2, Vectors>(product, row + 3, ahead);
      case 7:
        multiply_tile<4, Vectors>(product, row, ahead);
        return multiply_tile<3, Vectors>(product, row + 4, ahead);
      case 8:
        multiply_tile<4, Vectors>(product, row, ahead);
        return multiply_tile<4, Vectors>(product, row + 4, ahead);
      default:
        return;
    }
  }

  template <int Vectors = panel_vectors>
  static void multiply(const PanelProduct<T>& product) {
    if constexpr (Vectors > 1) {
      if (product.columns <= (Vectors - 1) * lanes) return multiply<Vectors - 1>(product);
    }
    multiply_rows<Vectors>(product);
  }

  /// Separating even from odd elements rotates the bits of each element's index by one, so log2(lanes) rounds of it
  /// swap the bits of the row with those of the column.
  static HWY_INLINE void transpose([[maybe_unused]] Vector (&square)[lanes]) {
#if HWY_TARGET != HWY_SCALAR
    constexpr int rounds = std::countr_zero(uint64_t{lanes});
    RUNNEL_UNROLL
    for (int round = 0; round < rounds; ++round) {
      Vector separated[lanes];
      RUNNEL_UNROLL
      for (int i = 0; i < lanes / 2; ++i) {
        separated[i] = hn::ConcatEven(Tag(), square[2 * i + 1], square[2 * i]);
        separated[i + lanes / 2] = hn::ConcatOdd(Tag(), square[2 * i + 1], square[2 * i]);
      }
      RUNNEL_UNROLL
      for (int i = 0; i < lanes; ++i) square[i] = separated[i];
    }
#endif
  }

  /// With no edges to test for, the addresses stay in registers, and a square takes half the time.
  static HWY_NOINLINE void pack_square(const T* from, int64_t from_stride, int64_t ahead, T* to, int64_t to_stride) {
    Vector square[lanes];
    RUNNEL_UNROLL
    for (int i = 0; i < lanes; ++i) {
      __builtin_prefetch(from + i * from_stride + ahead, 0, 2);
      square[i] = hn::LoadU(Tag(), from + i * from_stride);
    }
    transpose(square);
    RUNNEL_UNROLL
    for (int i = 0; i < lanes; ++i) hn::StoreU(square[i], Tag(), to + i * to_stride);
  }

  /// The same at an edge. Columns that are missing become zeros, and rows that are missing are not stored.
  static HWY_NOINLINE void pack_corner(const T* from, int64_t from_stride, int64_t ahead, int64_t rows, int64_t columns,
                                       T* to, int64_t to_stride) {
    Vector square[lanes];
    RUNNEL_UNROLL
    for (int i = 0; i < lanes; ++i) square[i] = hn::Zero(Tag());
    RUNNEL_UNROLL
    for (int i = 0; i < lanes; ++i) {
      if (i == columns) break;
      if (i > 0) from += from_stride;
      __builtin_prefetch(from + ahead, 0, 2);
      square[i] = FirstLanes{rows}.load(Tag(), from);
    }
    transpose(square);
    RUNNEL_UNROLL
    for (int i = 0; i < lanes; ++i) {
      if (i == rows) break;
      hn::StoreU(square[i], Tag(), to + i * to_stride);
    }
  }

  static void pack_transposed(MatrixView<T> from, int64_t rows, int64_t columns, T* to, int64_t to_stride) {
    for (int64_t column = 0; column < columns; column += lanes) {
      const int64_t ahead = std::clamp<int64_t>(columns - column - lanes, 0, lanes) * from.column_stride;
      for (int64_t row = 0; row < rows; row += lanes) {
        const T* corner = from.data + column * from.column_stride + row;
        T* const place = to + row * to_stride + column;
        if (row + lanes <= rows && column + lanes <= columns) {
          pack_square(corner, from.column_stride, ahead, place, to_stride);
        } else {
          pack_corner(corner, from.column_stride, ahead, std::min(lanes, rows - row), std::min(lanes, columns - column),
                      place, to_stride);
        }
      }
    }
  }

  static void pack(const MatrixView<T>& matrix, int64_t rows, int64_t columns, T* to, int64_t to_stride) {
    constexpr int64_t rows_ahead = 16;  // Rows may lie too far apart for the hardware to fetch ahead.
    const MatrixView<T> from = matrix;
    if (from.column_stride != 1) return pack_transposed(from, rows, columns, to, to_stride);
    for (int64_t row = 0; row < rows; ++row) {
      for_each_vector(Tag(), columns, [&](int64_t column, auto access) RUNNEL_VECTOR_LAMBDA {
        const T* at = from.data + row * from.row_stride + column;
        if (row + rows_ahead < rows) __builtin_prefetch(at + rows_ahead * from.row_stride);
        hn::StoreU(access.load(Tag(), at), Tag(), to + row * to_stride + column);
      });
    }
  }

  template <int Rows>
  static HWY_INLINE void dot_tile(const T* matrix, int64_t depth, const T* vector, T* to) {
    Vector sums[Rows];
    RUNNEL_UNROLL
    for (int row = 0; row < Rows; ++row) sums[row] = hn::Zero(Tag());
    for_each_vector(Tag(), depth, [&](int64_t at, auto access) RUNNEL_VECTOR_LAMBDA {
      const Vector factor = access.load(Tag(), vector + at);
      RUNNEL_UNROLL
      for (int row = 0; row < Rows; ++row) {
        sums[row] = hn::MulAdd(access.load(Tag(), matrix + row * depth + at), factor, sums[row]);
      }
    });
    RUNNEL_UNROLL
    for (int row = 0; row < Rows; ++row) to[row] = hn::GetLane(hn::SumOfLanes(Tag(), sums[row]));
  }

  static void dot_rows(const T* matrix, int64_t rows, int64_t depth, const T* vector, T* to) {
    int64_t row = 0;
    for (; row + 4 <= rows; row += 4) dot_tile<4>(matrix + row * depth, depth, vector, to + row);
    for (; row < rows; ++row) dot_tile<1>(matrix + row * depth, depth, vector, to + row);
  }

  static constexpr ProductKernels<T> table{lanes, panel_vectors* lanes, multiply<>, pack, sum, dot_rows};
};

}  // namespace

const ProductKernels<float>* float_product_kernels() { return &Kernels<float>::table; }
const ProductKernels<double>* double_product_kernels() { return &Kernels<double>::table; }

}  // namespace runnel::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel {

HWY_EXPORT(float_product_kernels);
HWY_EXPORT(double_product_kernels);

template <>
const ProductKernels<float>& product_kernels() {
  return *HWY_DYNAMIC_DISPATCH(float_product_kernels)();
}

template <>
const ProductKernels<double>& product_kernels() {
  return *HWY_DYNAMIC_DISPATCH(double_product_kernels)();
}

}  // namespace runnel
#endif
