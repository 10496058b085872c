#include "runnel/compute/product/word_kernels.h"

#include <algorithm>
#include <cstring>

#include "runnel/compute/product/partition.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runnel/compute/product/word_kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "runnel/compute/product/store-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace runnel::HWY_NAMESPACE {
namespace {

// Each kind of arithmetic has the type of its sums, and the one that they pass through a product as.

template <class Unsigned>
struct WholeNumbers {
  using Sum = Unsigned;
  using Carrier = hwy::MakeFloat<Sum>;
  using Vector = hn::Vec<hn::ScalableTag<Sum>>;

  static HWY_INLINE Vector multiply_add(Vector a, Vector b, Vector sums) { return hn::Add(hn::Mul(a, b), sums); }
};

struct ShortPairs : WholeNumbers<uint32_t> {
  static HWY_INLINE Vector multiply_add(Vector a, Vector b, Vector sums) {
    const hn::ScalableTag<uint32_t> du;
    const hn::ScalableTag<int32_t> di;
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_SSE4
    const hn::ScalableTag<int16_t> halves;
    auto unused = hn::Zero(di);  // Only other processors split the sums.
    return hn::BitCast(du, hn::ReorderWidenMulAccumulate(di, hn::BitCast(halves, a), hn::BitCast(halves, b),
                                                         hn::BitCast(di, sums), unused));
#else
    const auto upper = [&](Vector x)
                           RUNNEL_VECTOR_LAMBDA { return hn::BitCast(du, hn::ShiftRight<16>(hn::BitCast(di, x))); };
    sums = WholeNumbers::multiply_add(upper(hn::ShiftLeft<16>(a)), upper(hn::ShiftLeft<16>(b)), sums);
    return WholeNumbers::multiply_add(upper(a), upper(b), sums);
#endif
  }
};

#if HWY_TARGET == HWY_AVX3
// These two instructions are newer than the rest of AVX-512. Spelling them out saves compiling for two more sets.

struct ByteQuads : WholeNumbers<uint32_t> {
  static HWY_INLINE Vector multiply_add(Vector a, Vector b, Vector sums) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(a.raw), "v"(b.raw));
    return sums;
  }
};

struct BFloat16Pairs {
  using Sum = float;
  using Carrier = float;
  using Vector = hn::Vec<hn::ScalableTag<Sum>>;

  static HWY_INLINE Vector multiply_add(Vector a, Vector b, Vector sums) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sums.raw) : "v"(a.raw), "v"(b.raw));
    return sums;
  }
};
#endif

template <class Arithmetic>
struct WordLoops {
  using T = typename Arithmetic::Carrier;
  using Sum = typename Arithmetic::Sum;
  using Tag = hn::ScalableTag<Sum>;
  using Vector = hn::Vec<Tag>;
  static constexpr int64_t lanes = lanes_of<Tag>;
  static constexpr int widest_tile = HWY_TARGET == HWY_AVX3 ? 4 : 2;

  template <class Access>
  static HWY_INLINE Vector load(const T* from, Access access) {
    return hn::BitCast(Tag(), access.load(hn::ScalableTag<T>(), from));
  }
  template <class Access>
  static HWY_INLINE void store(Vector sums, T* to, Access access) {
    access.store(hn::BitCast(hn::ScalableTag<T>(), sums), hn::ScalableTag<T>(), to);
  }
  static HWY_INLINE Vector repeated(const T* from) {
    Sum word;
    std::memcpy(&word, static_cast<const void*>(from), sizeof(word));
    return hn::Set(Tag(), word);
  }

  static HWY_NOINLINE void sum(const T* parts, int64_t count, int64_t stride, int64_t columns,
                               const Target<T>& target) {
    T* const to = target.data;
    const bool accumulate = target.accumulate;
    for_each_vector(Tag(), columns, [&](int64_t at, auto access) RUNNEL_VECTOR_LAMBDA {
      Vector total = accumulate ? load(to + at, access) : hn::Zero(Tag());
      for (int64_t part = 0; part < count; ++part) total = hn::Add(total, load(parts + part * stride + at, access));
      store(total, to + at, access);
    });
  }

  /// A tile that passes the last row does that row again, and does not store it.
  template <int Rows, int Vectors>
  static HWY_NOINLINE void multiply_tile(const PanelProduct<T>& product, int64_t first_row, int64_t column) {
    const LeftRows<T>& left = product.left;
    const int64_t height = std::min<int64_t>(Rows, product.rows - first_row);
    const T* rows[Rows];
    Vector sums[Rows][Vectors];
    RUNNEL_UNROLL
    for (int row = 0; row < Rows; ++row) {
      rows[row] = left.data + left.rows[first_row + std::min<int64_t>(row, height - 1)];
      RUNNEL_UNROLL
      for (int i = 0; i < Vectors; ++i) sums[row][i] = hn::Zero(Tag());
    }
    const T* panel = product.panel + column;
    for (int64_t at : left.runs) {
      for (const int64_t end = at + left.run_length * left.step; at != end; at += left.step) {
        Vector right[Vectors];
        RUNNEL_UNROLL
        for (int i = 0; i < Vectors; ++i) right[i] = load(panel + i * lanes, AllLanes());
        panel += product.panel_stride;
        RUNNEL_UNROLL
        for (int row = 0; row < Rows; ++row) {
          const Vector factor = repeated(rows[row] + at);
          RUNNEL_UNROLL
          for (int i = 0; i < Vectors; ++i) sums[row][i] = Arithmetic::multiply_add(factor, right[i], sums[row][i]);
        }
      }
    }
    if (height == Rows && column + Vectors * lanes <= product.columns && !product.target.accumulate) {
      RUNNEL_UNROLL
      for (int row = 0; row < Rows; ++row) {
        T* const to = product.target.data + product.target.rows[first_row + row] + column;
        RUNNEL_UNROLL
        for (int i = 0; i < Vectors; ++i) store(sums[row][i], to + i * lanes, AllLanes());
      }
      return;
    }
    HWY_ALIGN T tile[Rows][Vectors * lanes];
    RUNNEL_UNROLL
    for (int i = 0; i < Rows * Vectors; ++i) {
      store(sums[i / Vectors][i % Vectors], tile[i / Vectors] + i % Vectors * lanes, AllLanes());
    }
    store_tile({tile[0], Vectors * lanes}, product, {first_row, first_row + height}, column);
  }

  static HWY_NOINLINE void store_tile(MatrixView<T> tile, const PanelProduct<T>& product, Range rows, int64_t column) {
    const int64_t width = std::min(tile.row_stride, product.columns - column);
    Target<T> target{.accumulate = product.target.accumulate};
    for (int64_t row = rows.begin; row < rows.end; ++row, tile.data += tile.row_stride) {
      target.data = product.target.data + product.target.rows[row] + column;
      sum(tile.data, 1, 0, width, target);
    }
  }

  template <int Vectors = widest_tile>
  static void multiply_from(const PanelProduct<T>& product, int64_t column) {
    for (; product.columns - column > (Vectors - 1) * lanes; column += Vectors * lanes) {
      int64_t row = 0;
      for (; product.rows - row > 2; row += tile_rows) multiply_tile<tile_rows, Vectors>(product, row, column);
      if (row < product.rows) multiply_tile<2, Vectors>(product, row, column);
    }
    if constexpr (Vectors > 1) multiply_from<Vectors / 2>(product, column);
  }
  static void multiply(const PanelProduct<T>& product) { multiply_from(product, 0); }

  /// The matrix is the left side.
  static void dot_rows(const T* matrix, int64_t rows, int64_t depth, const T* vector, T* to) {
    for (int64_t row = 0; row < rows; ++row, matrix += depth) {
      Vector sums = hn::Zero(Tag());
      for_each_vector(Tag(), depth, [&](int64_t at, auto access) RUNNEL_VECTOR_LAMBDA {
        sums = Arithmetic::multiply_add(load(matrix + at, access), load(vector + at, access), sums);
      });
      store(hn::SumOfLanes(Tag(), sums), to + row, FirstLanes{1});
    }
  }

  static ProductKernels<T> table() {
    const ProductKernels<T>& real = product_kernels<T>();
    return {.lanes = lanes,
            .panel_columns = real.panel_columns,
            .multiply = multiply,
            .pack = real.pack,
            .sum = sum,
            .dot_rows = dot_rows};
  }
};

template <class Arithmetic>
const auto* table_of() {
  static const auto table = WordLoops<Arithmetic>::table();
  return &table;
}

template <class Element>
void join_rows(const void* from, int64_t rows, int64_t columns, uint32_t* words) {
  const hn::ScalableTag<uint32_t> d;
  const hn::Rebind<Element, decltype(d)> narrow;
  constexpr int group = sizeof(uint32_t) / sizeof(Element);
  for_each_vector(d, columns, [&](int64_t at, auto access) RUNNEL_VECTOR_LAMBDA {
    auto joined = hn::Zero(d);
    RUNNEL_UNROLL
    for (int row = group - 1; row >= 0; --row) {
      if (row >= rows) continue;
      const auto elements = access.load(narrow, static_cast<const Element*>(from) + row * columns + at);
      joined = hn::Or(hn::ShiftLeft<8 * sizeof(Element)>(joined), hn::PromoteTo(d, elements));
    }
    access.store(joined, d, words + at);
  });
}

}  // namespace

const ProductKernels<float>* kernels_of_word(Word word) {
#if HWY_TARGET == HWY_AVX3
  if (word == Word::byte_quad && __builtin_cpu_supports("avx512vnni")) return table_of<ByteQuads>();
  if (word == Word::bfloat16_pair && __builtin_cpu_supports("avx512bf16")) return table_of<BFloat16Pairs>();
#endif
  if (word == Word::int16_pair) return table_of<ShortPairs>();
  return word == Word::int32 ? table_of<WholeNumbers<uint32_t>>() : nullptr;
}

const ProductKernels<double>* kernels_of_int64() { return table_of<WholeNumbers<uint64_t>>(); }

JoinRows join_rows_of(Word word) { return elements_in(word) == 4 ? join_rows<uint8_t> : join_rows<uint16_t>; }

}  // namespace runnel::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel {

HWY_EXPORT(kernels_of_word);
HWY_EXPORT(kernels_of_int64);
HWY_EXPORT(join_rows_of);

const ProductKernels<float>* word_kernels(Word word) { return HWY_DYNAMIC_DISPATCH(kernels_of_word)(word); }
const ProductKernels<double>& int64_kernels() { return *HWY_DYNAMIC_DISPATCH(kernels_of_int64)(); }
JoinRows find_join_rows(Word word) { return HWY_DYNAMIC_DISPATCH(join_rows_of)(word); }

}  // namespace runnel
#endif
