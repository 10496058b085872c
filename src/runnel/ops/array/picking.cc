#include "runnel/ops/array/picking.h"

#include <algorithm>
#include <atomic>

#include "runnel/compute/map/loops.h"
#include "runnel/ops/array/index_cast.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/array/row_copier.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

int64_t extreme_index(const Tensor& indices, ScalarOp op) {
  if (indices.size() == 0) return 0;
  int64_t extreme = 0;
  dispatch<Integers>(indices.dtype(), [&]<class T>() {
    T total = indices.values<T>()[0];
    map::find_folds(op, indices.dtype()).each_row(&total, indices.data(), 1, indices.size());
    extreme = static_cast<int64_t>(+total);
  });
  return extreme;
}

/// Each of a row of *tables* gives `count` of its `length` rows. The tables of one batch share their indices.
template <class Index>
struct Picks {
  const Index* indices;
  int64_t count;
  int64_t length;
  int64_t tables_per_batch;
  bool prefetches;
};

/// Writes the rows of the result from `first` up to but not including `last`, unless an index is out of range.
template <class Index, class Copier>
[[gnu::noinline]] bool pick_rows(Picks<Index> picks, Copier copy, int64_t first, int64_t last) {
  constexpr int64_t lookahead = 8;
  const auto is_row = [&](int64_t index) { return static_cast<uint64_t>(index) < static_cast<uint64_t>(picks.length); };
  const int64_t table = first / picks.count;
  const Index* indices = picks.indices + table / picks.tables_per_batch * picks.count;
  int64_t tables_left = picks.tables_per_batch - table % picks.tables_per_batch;
  for (int64_t from = table * picks.length, to = table * picks.count; to < last;
       from += picks.length, to += picks.count) {
    for (int64_t i = std::max<int64_t>(first - to, 0), end = std::min(picks.count, last - to); i < end; ++i) {
      if constexpr (std::is_same_v<Copier, RowCopier>) {
        if (picks.prefetches && i + lookahead < end && is_row(indices[i + lookahead]))
          copy.prefetch(from + indices[i + lookahead]);
      }
      if (!is_row(indices[i])) return false;
      copy(from + indices[i], to + i);
    }
    if (--tables_left > 0) continue;
    tables_left = picks.tables_per_batch;
    indices += picks.count;
  }
  return true;
}

template <class Index>
bool pick_all_rows(const Tensor& from, const AroundAxis& layout, std::span<const Index> indices, int64_t batches,
                   Tensor& to, ThreadPool& pool) {
  if (to.size() == 0) return true;
  const auto row_bytes = static_cast<int64_t>(layout.inner * size_of(from.dtype()));
  // The copy of a short row is so few instructions that the processor overlaps the misses by itself.
  const Picks<Index> picks{indices.data(), std::ssize(indices) / batches, layout.length, layout.outer / batches,
                           row_bytes > 32};
  std::atomic<bool> all_in_range = true;
  pool.for_ranges(layout.outer * picks.count, 2 + row_bytes / 4, [&](int64_t first, int64_t last) {
    with_row_copier(from, to, layout.inner, [&](auto copy) {
      if (!pick_rows(picks, copy, first, last)) all_in_range = false;
    });
  });
  return all_in_range;
}

}  // namespace

int64_t lowest_index(const Tensor& indices) { return extreme_index(indices, ScalarOp::min); }
int64_t highest_index(const Tensor& indices) { return extreme_index(indices, ScalarOp::max); }

void check_rows(std::span<const int64_t> rows, int64_t count, std::string_view what) {
  const auto bad = std::ranges::find_if(rows, [&](int64_t row) { return row < 0 || row >= count; });
  if (bad == rows.end()) return;
  throw InvalidArgument("{} {}, at position {}, is not in [0, {})", what, *bad, bad - rows.begin(), count);
}

Tensor wide_indices(const Tensor& indices, ThreadPool& pool) { return cast_indices(indices, DType::int64, pool); }

void share_rows(int64_t count, int64_t width, int64_t elements, ThreadPool& pool,
                FunctionRef<void(int64_t, int64_t)> serve) {
  const int64_t shares = width >= 32 && elements >= 1 << 16 ? pool.threads() : 1;
  pool.run(shares, [&](int64_t share) { serve(count * share / shares, count * (share + 1) / shares); });
}

bool gather_rows_in_batches(const Tensor& from, const AroundAxis& layout, const Tensor& indices, int64_t batches,
                            Tensor& to, ThreadPool& pool) {
  return indices.dtype() == DType::int32 ? pick_all_rows(from, layout, indices.values<int32_t>(), batches, to, pool)
                                         : pick_all_rows(from, layout, indices.values<int64_t>(), batches, to, pool);
}

Tensor gathered(const Tensor& from, int axis, std::span<const int64_t> rows, ThreadPool& pool) {
  Tensor result(from.dtype(), with_size(from.shape(), axis, std::ssize(rows)));
  gather_rows(from, AroundAxis(from.shape(), axis), rows, result, pool);
  return result;
}

}  // namespace runnel
