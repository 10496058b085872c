#include "runnel/compute/weighted_rows.h"

#include <type_traits>

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runnel/compute/weighted_rows.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include "runnel/compute/map/lanes-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace runnel::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
void sum_rows(const T* rows, std::span<const float> weights, std::span<float> sums) {
  const hn::ScalableTag<float> tag;
  const int64_t width = std::ssize(sums);
  map::HWY_NAMESPACE::for_each_vector(tag, width, [&](int64_t at, auto access) RUNNEL_VECTOR_LAMBDA {
    auto sum = hn::Zero(tag);
    for (int64_t row = 0; row < std::ssize(weights); ++row) {
      const auto values = access.load(hn::Rebind<T, decltype(tag)>(), rows + row * width + at);
      if constexpr (std::is_same_v<T, float>) {
        sum = hn::MulAdd(values, hn::Set(tag, weights[row]), sum);
      } else {
        const auto widened = hn::PromoteTo(hn::Rebind<int32_t, decltype(tag)>(), values);
        sum = hn::MulAdd(hn::ConvertTo(tag, widened), hn::Set(tag, weights[row]), sum);
      }
    }
    access.store(sum, tag, sums.data() + at);
  });
}

/// Sums `Vectors` vectors of one sparse row's product, which stay in registers until its last entry.
template <int Vectors, class T, class Access>
HWY_INLINE void sum_strip(const SparseRows<T>& rows, size_t row, const T* table, int64_t width, T* sums,
                          Access access) {
  const hn::ScalableTag<T> tag;
  constexpr int64_t lanes = map::HWY_NAMESPACE::lanes_of<decltype(tag)>;
  hn::Vec<decltype(tag)> totals[Vectors];
  for (auto& total : totals) total = hn::Zero(tag);
  for (int64_t entry = rows.splits[row]; entry < rows.splits[row + 1]; ++entry) {
    const T* const picked = table + rows.columns[entry] * width;
    const auto weight = hn::Set(tag, rows.weights[entry]);
#pragma GCC unroll 4
    for (int i = 0; i < Vectors; ++i) totals[i] = hn::MulAdd(access.load(tag, picked + i * lanes), weight, totals[i]);
  }
#pragma GCC unroll 4
  for (int i = 0; i < Vectors; ++i) access.store(totals[i], tag, sums + i * lanes);
}

template <class T>
void sum_sparse_rows(const SparseRows<T>& rows, const T* table, int64_t width, T* product) {
  const hn::ScalableTag<T> tag;
  constexpr int vectors = 4;
  constexpr int64_t strip = vectors * map::HWY_NAMESPACE::lanes_of<decltype(tag)>;
  const int64_t whole = width / strip * strip;
  for (size_t row = 0; row + 1 < rows.splits.size(); ++row, product += width) {
    for (int64_t at = 0; at < whole; at += strip) {
      sum_strip<vectors>(rows, row, table + at, width, product + at, map::HWY_NAMESPACE::AllLanes());
    }
    map::HWY_NAMESPACE::for_each_vector(tag, width - whole, [&](int64_t at, auto access) RUNNEL_VECTOR_LAMBDA {
      sum_strip<1>(rows, row, table + whole + at, width, product + whole + at, access);
    });
  }
}

}  // namespace

void sum_sparse_float_rows(const SparseRows<float>& rows, const float* table, int64_t width, float* product) {
  sum_sparse_rows(rows, table, width, product);
}
void sum_sparse_double_rows(const SparseRows<double>& rows, const double* table, int64_t width, double* product) {
  sum_sparse_rows(rows, table, width, product);
}
void sum_float_rows(const float* rows, std::span<const float> weights, std::span<float> sums) {
  sum_rows(rows, weights, sums);
}
void sum_byte_rows(const uint8_t* rows, std::span<const float> weights, std::span<float> sums) {
  sum_rows(rows, weights, sums);
}

}  // namespace runnel::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel {

HWY_EXPORT(sum_float_rows);
HWY_EXPORT(sum_byte_rows);
HWY_EXPORT(sum_sparse_float_rows);
HWY_EXPORT(sum_sparse_double_rows);

void sum_weighted_rows(const float* rows, std::span<const float> weights, std::span<float> sums) {
  HWY_DYNAMIC_DISPATCH(sum_float_rows)(rows, weights, sums);
}

void sum_weighted_rows(const uint8_t* rows, std::span<const float> weights, std::span<float> sums) {
  HWY_DYNAMIC_DISPATCH(sum_byte_rows)(rows, weights, sums);
}

void sum_weighted_rows(const SparseRows<float>& rows, const float* table, int64_t width, float* product) {
  HWY_DYNAMIC_DISPATCH(sum_sparse_float_rows)(rows, table, width, product);
}

void sum_weighted_rows(const SparseRows<double>& rows, const double* table, int64_t width, double* product) {
  HWY_DYNAMIC_DISPATCH(sum_sparse_double_rows)(rows, table, width, product);
}

}  // namespace runnel
#endif
