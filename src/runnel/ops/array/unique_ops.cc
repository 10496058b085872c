// The distinct slices of a tensor along an axis, in order of first appearance, and the difference of two lists.

#include <algorithm>
#include <bit>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "runnel/compute/strided_copy.h"
#include "runnel/ops/array/equal_values.h"
#include "runnel/ops/array/moving.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

struct Groups {
  std::vector<int64_t> of_row;
  std::vector<int64_t> first_rows;
};

/// Group numbers by hash, with open addressing. It grows with the groups, so that few of them stay in the cache.
class GroupTable {
 public:
  struct Slot {
    uint64_t hash = 0;
    int64_t group = unknown;
  };

  /// The slot of a group with this hash that `matches`, or else the free slot for it.
  template <class Matches>
  Slot& find(uint64_t hash, const Matches& matches) {
    for (size_t at = hash >> shift_;; at = (at + 1) & (slots_.size() - 1)) {
      Slot& slot = slots_[at];
      if (slot.group == unknown || (slot.hash == hash && matches(slot.group))) return slot;
    }
  }

  void prefetch(uint64_t hash) const { __builtin_prefetch(&slots_[hash >> shift_]); }

  void fill(Slot& free, Slot value) {
    free = value;
    if (++used_ * 2 <= slots_.size()) return;
    shift_ -= 2;
    for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(slots_.size() * 4))) {
      if (slot.group != unknown) find(slot.hash, [](int64_t) { return false; }) = slot;
    }
  }

 private:
  static constexpr int initial_bits = 6;

  std::vector<Slot> slots_ = std::vector<Slot>(size_t{1} << initial_bits);
  int shift_ = 64 - initial_bits;
  size_t used_ = 0;
};

/// Each step can be undone, so two single numbers have the same hash only if they are equal.
template <class T>
uint64_t hash_row(std::span<const T> row) {
  constexpr uint64_t golden_ratio = 0x9e3779b97f4a7c15;
  uint64_t hash = 0;
  for (const T& value : row) {
    if constexpr (std::is_floating_point_v<Widened<T>>) {
      hash ^= std::bit_cast<uint64_t>(static_cast<double>(value) + 0.0);  // The sum turns -0 into +0.
    } else if constexpr (std::is_integral_v<T>) {
      hash ^= static_cast<uint64_t>(+value);
    } else {
      hash ^= std::hash<T>()(value);
    }
    hash = (hash ^ hash >> 32) * golden_ratio;
  }
  return hash;
}

template <class T>
Groups group_equal_rows(std::span<const T> values, int64_t count) {
  const size_t width = values.size() / std::max<int64_t>(count, 1);
  const auto row = [&](int64_t i) { return values.subspan(i * width, width); };
  const auto equal = [&](int64_t a, int64_t b) {
    return std::ranges::equal(row(a), row(b), std::equal_to<Widened<T>>());
  };
  const bool hash_decides = width == 1 && is_plain(dtype_of<T>);
  GroupTable table;
  Groups groups{.of_row = std::vector<int64_t>(count)};
  for (int64_t i = 0; i < count; ++i) {
    constexpr int64_t lookahead = 16;
    if (hash_decides && i + lookahead < count) table.prefetch(hash_row(values.subspan(i + lookahead, 1)));
    const uint64_t hash = hash_row(row(i));
    GroupTable::Slot& slot =
        table.find(hash, [&](int64_t group) { return hash_decides || equal(i, groups.first_rows[group]); });
    if (slot.group != unknown) {
      groups.of_row[i] = slot.group;
      continue;
    }
    groups.of_row[i] = std::ssize(groups.first_rows);
    groups.first_rows.push_back(i);
    if (equal(i, i)) table.fill(slot, {hash, groups.of_row[i]});  // A row with a NaN matches nothing.
  }
  return groups;
}

Groups group_equal_slices(const Tensor& x, const AroundAxis& layout, ThreadPool& pool) {
  Tensor rows = x;
  if (layout.outer > 1) {
    const Shape shape{layout.length, layout.outer, layout.inner};
    const Strided from{.strides = {layout.inner, layout.length * layout.inner, 1}};
    rows = Tensor(x.dtype(), shape);
    StridedCopy(x.dtype(), shape, from, dense_layout(shape))(x.data(), rows.data(), pool);
  }
  Groups groups;
  dispatch<Join<Reals, Types<bool, std::string>>>(unquantized(x.dtype()), [&]<class T>() {
    groups = group_equal_rows(std::as_const(rows).values<T>(), layout.length);
  });
  return groups;
}

void unique_rule(ShapeContext& c) {
  for (int i = 1; i < c.output_count(); ++i) c.set_output(i, {unknown});
  const bool has_axis_input = c.input_count() > 1;
  if (has_axis_input && c.with_rank(1, 1, "axis")[0] > 1) {
    throw InvalidArgument("axis may hold at most one number, but its shape is {}", c.shape(1));
  }
  const std::optional<Dims> axes = has_axis_input ? c.indices(1) : Dims();
  const Shape x = axes && axes->empty() ? c.with_rank(0, 1, "without an axis, x") : c.shape(0);
  if (!axes || !x.has_rank()) {
    c.set_output(0, Shape::of_rank(x.rank()));
    return;
  }
  const int axis = axes->empty() ? 0 : normalize_axis(axes->back(), x.rank());
  c.set_output(0, with_size(x, axis, unknown));
  c.set_output(1, {x[axis]});
}

void unique_kernel(KernelContext& c) {
  const Tensor& x = c.input(0);
  const int axis = c.input_count() > 1 && c.input(1).size() > 0 ? normalize_axis(c.input(1).as_index(), x.rank()) : 0;
  const AroundAxis layout(x.shape(), axis);
  const Groups groups = group_equal_slices(x, layout, c.pool());
  const int64_t distinct = std::ssize(groups.first_rows);
  gather_rows(x, layout, groups.first_rows, c.allocate_output(0, with_size(x.shape(), axis, distinct)), c.pool());
  c.set_output(1, Tensor::from_indices(c.output_dtype(1), groups.of_row, c.output_shape(1)));
  if (c.output_count() > 2) {
    std::vector<int64_t> counts(distinct);
    for (const int64_t group : groups.of_row) ++counts[group];
    c.set_output(2, Tensor::from_indices(c.output_dtype(2), counts, {distinct}));
  }
}

std::vector<int64_t> places_not_in(const Tensor& x, const Tensor& y, ThreadPool& pool) {
  const std::vector<int64_t> numbers = number_values(y, x, pool);
  const int64_t last_in_y = y.size() == 0 ? -1 : std::ranges::max(std::span(numbers).first(y.size()));
  std::vector<int64_t> places;
  for (int64_t i = 0; i < x.size(); ++i) {
    if (numbers[y.size() + i] > last_in_y) places.push_back(i);
  }
  return places;
}

// Graphs take the difference of lists of axes, and the ranks of later tensors depend on its length.
void list_diff_rule(ShapeContext& c) {
  c.with_rank(0, 1, "x");
  c.with_rank(1, 1, "y");
  const bool is_known = !c.running() && c.value(0) != nullptr && c.value(1) != nullptr;
  const int64_t count = is_known ? std::ssize(places_not_in(*c.value(0), *c.value(1), ThreadPool::serial())) : unknown;
  for (const int output : {0, 1}) c.set_output(output, {count});
}

void list_diff_kernel(KernelContext& c) {
  const Tensor& x = c.input(0);
  const std::vector<int64_t> kept = places_not_in(x, c.input(1), c.pool());
  gather_rows(x, AroundAxis(x.shape(), 0), kept, c.allocate_output(0, {std::ssize(kept)}), c.pool());
  c.set_output(1, Tensor::from_indices(c.output_dtype(1), kept, {std::ssize(kept)}));
}

}  // namespace

std::vector<int64_t> number_values(const Tensor& a, const Tensor& b, ThreadPool& pool) {
  const int64_t count = a.size() + b.size();
  Tensor both(a.dtype(), {count, 1});
  copy_elements(a.dtype(), a.data(), both.data(), a.size());
  copy_elements(a.dtype(), b.data(), both.bytes().data() + a.byte_size(), b.size());
  if (a.dtype() == DType::complex64) both = both.reinterpreted(DType::float32, {count, 2});
  if (a.dtype() == DType::complex128) both = both.reinterpreted(DType::float64, {count, 2});
  return group_equal_slices(both, AroundAxis(both.shape(), 0), pool).of_row;
}

OpTable unique_ops() {
  OpTable table{{.name = "ListDiff", .shape = list_diff_rule, .kernel = plain_kernel(list_diff_kernel)}};
  for (const std::string_view name : {"Unique", "UniqueV2", "UniqueWithCounts", "UniqueWithCountsV2"}) {
    table.push_back({.name = name, .shape = unique_rule, .kernel = plain_kernel(unique_kernel)});
  }
  return table;
}

}  // namespace runnel
