#include "runnel/ops/array/top_k.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <limits>
#include <memory>

#include "runnel/compute/map/loops.h"
#include "runnel/ops/array/key_sort.h"
#include "runnel/ops/array/row_copier.h"
#include "runnel/ops/math/elementwise.h"

namespace runnel {
namespace {

/// Finds the `k` largest values of rows of one length. The earlier of two that are equal comes first.
template <class T>
class Ranking {
 public:
  Ranking(int64_t length, int64_t k)
      : k_(k),
        fold_(map::find_folds(ScalarOp::max, dtype_of<T>).each_row),
        items_(std::make_unique_for_overwrite<Keyed[]>(2 * length)),
        peaks_(std::make_unique_for_overwrite<T[]>(length / (least_group - 1))) {}

  /// The result lasts until the next call.
  std::span<const Keyed> largest(std::span<const T> row) { return largest(row, peaks_.get()); }

 private:
  static constexpr int64_t least_group = 4;

  std::span<const Keyed> largest(std::span<const T> row, T* peaks) {
    const int64_t per_result = std::ssize(row) / k_;
    // Larger groups leave fewer peaks to rank, and more values to look through afterwards.
    const int64_t group =
        std::min<int64_t>(per_result / 2, int64_t{1} << (std::bit_width<uint64_t>(per_result) + 1) / 2);
    const size_t count = group < least_group ? list_all(row) : list_candidates(row, group, peaks);
    const std::span<Keyed> items(items_.get(), count);
    for (Keyed& item : items) item.key = descending_key(row[item.place]);
    sort_by_key(items, {items_.get() + count, count});
    return items.first(k_);
  }

  size_t list_all(std::span<const T> row) {
    for (int64_t i = 0; i < std::ssize(row); ++i) items_[i].place = i;
    return row.size();
  }

  /// Cuts the row into groups. The `k`th largest of their peaks is a bar that `k` values reach, and seldom many more.
  size_t list_candidates(std::span<const T> row, int64_t group, T* peaks) {
    using Limits = std::numeric_limits<T>;
    const int64_t groups = std::ssize(row) / group;
    std::fill_n(peaks, groups, Limits::has_infinity ? -Limits::infinity() : Limits::lowest());
    fold_(peaks, row.data(), groups, group);
    const T bar = peaks[largest({peaks, peaks + groups}, peaks + groups).back().place];
    Keyed* next = items_.get();
    const auto look_through = [&](int64_t first, int64_t last, auto falls_short) {
      for (int64_t i = first; i < last; ++i) {
        next->place = i;
        next += falls_short(row[i], bar) ? 0 : 1;
      }
    };
    int64_t i = 0;
    for (; i < groups && next - items_.get() < k_; ++i) {
      if (!(peaks[i] < bar)) look_through(i * group, (i + 1) * group, std::less());
    }
    // Now that `k` values have reached the bar, a later one must pass it.
    for (; i < groups; ++i) {
      if (!(peaks[i] <= bar)) look_through(i * group, (i + 1) * group, std::less_equal());
    }
    look_through(groups * group, std::ssize(row), std::less_equal());
    return next - items_.get();
  }

  int64_t k_;
  map::Fold fold_;
  std::unique_ptr<Keyed[]> items_;  // And as many again, for sorting.
  std::unique_ptr<T[]> peaks_;      // Those of the row, then those of the peaks, and so on.
};

}  // namespace

Tensor sort_keys(const Tensor& tensor, ThreadPool& pool) {
  if (SortKeys::dtypes.contains(tensor.dtype())) return tensor;
  const DType integer = tensor.dtype() == DType::uint32 ? DType::int64 : DType::int32;
  return converted(tensor, integers.contains(tensor.dtype()) ? integer : DType::float32, tensor.shape(), pool);
}

Tensor take_top_k(const Tensor& input, Tensor& values, ThreadPool& pool) {
  Tensor places(DType::int64, values.shape());
  if (values.size() == 0) return places;
  const int64_t length = input.shape()[-1];
  const int64_t k = values.shape()[-1];
  const Tensor keys = sort_keys(input, pool);
  int64_t* const columns = places.values<int64_t>().data();
  pool.for_ranges(values.size() / k, 100 + length + 40 * k, [&](int64_t first, int64_t last) {
    dispatch<SortKeys>(keys.dtype(), [&]<class T>() {
      Ranking<T> ranking(length, k);
      for (int64_t row = first; row < last; ++row) {
        std::ranges::transform(ranking.largest(keys.values<T>().subspan(row * length, length)), columns + row * k,
                               &Keyed::place);
      }
    });
    with_row_copier(input, values, 1, [=](auto copy) {
      for (int64_t row = first; row < last; ++row) {
        for (int64_t i = row * k; i < (row + 1) * k; ++i) copy(row * length + columns[i], i);
      }
    });
  });
  return places;
}

}  // namespace runnel
