#include "runnel/compute/weighted_rows.h"

#include <utility>

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runnel/compute/weighted_rows.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "runnel/compute/map/lanes-inl.h"
#include "runnel/compute/widening-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace runnel::HWY_NAMESPACE {
namespace {

/// Sums `Vectors` vectors, from column `at` on, of the rows that `term(i)` gives with their weights. They stay in
/// registers until the last row, and several hide the latency of each sum.
template <int Vectors, class T, class Term, class Access>
HWY_INLINE void sum_strip(int64_t terms, const Term& term, int64_t at, T* sums, Access access) {
  const hn::ScalableTag<T> tag;
  constexpr int64_t lanes = map::HWY_NAMESPACE::lanes_of<decltype(tag)>;
  hn::Vec<decltype(tag)> totals[Vectors];
  for (auto& total : totals) total = hn::Zero(tag);
  for (int64_t index = 0; index < terms; ++index) {
    const auto [row, weight] = term(index);
#pragma GCC unroll 4
    for (int i = 0; i < Vectors; ++i) {
      totals[i] = hn::MulAdd(load_widened(tag, row + at + i * lanes, access), hn::Set(tag, weight), totals[i]);
    }
  }
#pragma GCC unroll 4
  for (int i = 0; i < Vectors; ++i) access.store(totals[i], tag, sums + at + i * lanes);
}

template <class T, class Term>
HWY_INLINE void sum_terms(int64_t terms, const Term& term, int64_t width, T* sums) {
  const hn::ScalableTag<T> tag;
  constexpr int vectors = 4;
  constexpr int64_t strip = vectors * map::HWY_NAMESPACE::lanes_of<decltype(tag)>;
  const int64_t whole = width / strip * strip;
  for (int64_t at = 0; at < whole; at += strip)
    sum_strip<vectors>(terms, term, at, sums, map::HWY_NAMESPACE::AllLanes());
  map::HWY_NAMESPACE::for_each_vector(tag, width - whole, [&](int64_t at, auto access) RUNNEL_VECTOR_LAMBDA {
    sum_strip<1>(terms, term, whole + at, sums, access);
  });
}

template <class T>
void sum_rows(const T* rows, std::span<const float> weights, std::span<const Range> parts, std::span<float> sums) {
  const int64_t width = std::ssize(sums);
  for (const Range part : parts) {
    const auto term = [&](int64_t row) { return std::pair{rows + row * width + part.begin, weights[row]}; };
    sum_terms(std::ssize(weights), term, part.size(), sums.data() + part.begin);
  }
}

template <class T>
void sum_sparse_rows(const SparseRows<T>& rows, const T* table, int64_t width, T* product) {
  for (size_t row = 0; row + 1 < rows.splits.size(); ++row, product += width) {
    const int64_t first = rows.splits[row];
    const auto term = [&](int64_t i) {
      return std::pair{table + rows.columns[first + i] * width, rows.weights[first + i]};
    };
    sum_terms(rows.splits[row + 1] - first, term, width, product);
  }
}

}  // namespace

void sum_sparse_float_rows(const SparseRows<float>& rows, const float* table, int64_t width, float* product) {
  sum_sparse_rows(rows, table, width, product);
}
void sum_sparse_double_rows(const SparseRows<double>& rows, const double* table, int64_t width, double* product) {
  sum_sparse_rows(rows, table, width, product);
}
void sum_float_rows(const float* rows, std::span<const float> weights, std::span<const Range> parts,
                    std::span<float> sums) {
  sum_rows(rows, weights, parts, sums);
}
void sum_byte_rows(const uint8_t* rows, std::span<const float> weights, std::span<const Range> parts,
                   std::span<float> sums) {
  sum_rows(rows, weights, parts, sums);
}

}  // namespace runnel::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel {

HWY_EXPORT(sum_float_rows);
HWY_EXPORT(sum_byte_rows);
HWY_EXPORT(sum_sparse_float_rows);
HWY_EXPORT(sum_sparse_double_rows);

void sum_weighted_rows(const float* rows, std::span<const float> weights, std::span<const Range> parts,
                       std::span<float> sums) {
  HWY_DYNAMIC_DISPATCH(sum_float_rows)(rows, weights, parts, sums);
}

void sum_weighted_rows(const uint8_t* rows, std::span<const float> weights, std::span<const Range> parts,
                       std::span<float> sums) {
  HWY_DYNAMIC_DISPATCH(sum_byte_rows)(rows, weights, parts, sums);
}

void sum_weighted_rows(const SparseRows<float>& rows, const float* table, int64_t width, float* product) {
  HWY_DYNAMIC_DISPATCH(sum_sparse_float_rows)(rows, table, width, product);
}

void sum_weighted_rows(const SparseRows<double>& rows, const double* table, int64_t width, double* product) {
  HWY_DYNAMIC_DISPATCH(sum_sparse_double_rows)(rows, table, width, product);
}

}  // namespace runnel
#endif
