// The distinct slices of a tensor along an axis, in order of first appearance, and the difference of two lists.

#include <farmhash.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "runnel/base/hash.h"
#include "runnel/base/short_text.h"
#include "runnel/compute/strided_copy.h"
#include "runnel/ops/array/equal_values.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/array/picking.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

/// Groups are numbered in 32 bits, which keeps their tables small. TensorFlow has the same limit.
using Group = int32_t;
constexpr Group no_group = -1;

class Groups {
 public:
  explicit Groups(int64_t rows) {
    if (rows > INT32_MAX)
      throw InvalidArgument("{} slices are too many to tell apart. The most is {}", rows, INT32_MAX);
    of_row_ = Tensor(dtype_of<Group>, {rows});
    first_rows_ = Tensor(DType::int64, {rows});
  }

  /// Numbers the rows in order. `find(row, next)` gives a row's group, which is `next` if it is the first of its kind.
  template <class Find>
  void assign(const Find& find) {
    const std::span<Group> groups = of_row_.values<Group>();
    int64_t* const first_rows = first_rows_.values<int64_t>().data();
    Group next = 0;
    for (int64_t row = 0; row < std::ssize(groups); ++row) {
      first_rows[next] = row;
      groups[row] = find(row, next);
      next += groups[row] == next ? 1 : 0;
    }
    first_rows_ = first_rows_.rows(0, next);
  }

  const Tensor& of_row() const { return of_row_; }
  std::span<const int64_t> first_rows() const { return first_rows_.values<int64_t>(); }

 private:
  Tensor of_row_;
  Tensor first_rows_;
};

Tensor empty_slots(int64_t count) {
  Tensor slots(dtype_of<Group>, {count});
  std::ranges::fill(slots.values<Group>(), no_group);
  return slots;
}

/// The group in a slot, or `next` if it is free. As an unsigned number `no_group` is the greatest, so this has no
/// branch.
Group held_or(Group slot, Group next) { return static_cast<Group>(std::min<uint32_t>(slot, next)); }

using EqualRows = FunctionRef<bool(int64_t, int64_t)>;
constexpr auto always_equal = [](int64_t, int64_t) { return true; };

/// Group numbers by hash, with open addressing. It grows with the groups, so that few of them stay in the cache.
class GroupTable {
 public:
  /// `hashes` has one for each row, and those that have been read make room for the groups' own.
  explicit GroupTable(std::span<uint64_t> hashes) : hashes_(hashes) {
    constexpr size_t most_at_first = 1 << 12;
    make_room(static_cast<int64_t>(std::bit_ceil(std::min(hashes.size() + 1, most_at_first))) * sparseness);
  }

  /// `equal` has the last word on rows with the same hash. Only `EqualRows` may find a row unequal to itself.
  template <class Equal>
  void assign(Groups& groups, const Equal& equal) {
    constexpr bool allows_nan = std::is_same_v<Equal, EqualRows>;
    groups.assign([&, first_rows = groups.first_rows()](int64_t row, Group next) {
      constexpr int64_t lookahead = 16;
      if (next * sparseness > std::ssize(slots_)) grow();
      if (row + lookahead < std::ssize(hashes_)) __builtin_prefetch(&slots_[hashes_[row + lookahead] >> shift_]);
      const uint64_t hash = hashes_[next] = hashes_[row];
      Group& slot = find(hash, [&](Group held) {
        const Group group = held_or(held, next);
        return hashes_[group] == hash && ((allows_nan && group == next) || equal(row, first_rows[group]));
      });
      // A row with a NaN matches nothing.
      if (allows_nan && slot == no_group && !equal(row, row)) return next;
      return slot = held_or(slot, next);
    });
  }

 private:
  /// Slots for each group, at least. A collision costs a mispredicted branch, and a slot only four bytes.
  static constexpr int64_t sparseness = 4;

  template <class Suits>
  Group& find(uint64_t hash, const Suits& suits) {
    size_t at = hash >> shift_;
    while (!suits(slots_[at])) at = (at + 1) & (slots_.size() - 1);
    return slots_[at];
  }

  void make_room(int64_t slots) {
    memory_ = empty_slots(slots);
    slots_ = memory_.values<Group>();
    shift_ = 64 - std::countr_zero(slots_.size());
  }

  void grow() {
    const Tensor old = memory_;
    const std::span<Group> groups = slots_;
    make_room(4 * old.size());
    size_t count = 0;
    for (const Group group : groups) {
      groups[count] = group;
      count += group == no_group ? 0 : 1;
    }
    for (const Group group : groups.first(count))
      find(hashes_[group], [](Group held) { return held == no_group; }) = group;
  }

  std::span<uint64_t> hashes_;
  Tensor memory_;
  std::span<Group> slots_;
  int shift_ = 0;
};

struct SameValue {
  template <class T>
  bool operator()(const T& a, const T& b) const {
    return Widened<T>(a) == Widened<T>(b);
  }
  bool operator()(const std::string& a, const std::string& b) const { return same_text(a, b); }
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
    } else if (value.size() <= short_string_bytes) {
      const auto [low, high] = ShortText(value);
      hash ^= hash_combine(low * golden_ratio, high);
    } else {
      hash ^= util::Fingerprint64(value.data(), value.size());
    }
    hash = (hash ^ hash >> 32) * golden_ratio;
  }
  return hash;
}

void group_strings(std::span<const std::string> texts, std::span<uint64_t> hashes, Groups& groups, ThreadPool& pool) {
  // Hashing a short string costs less than moving its hash between cores.
  const bool are_short = texts[texts.size() / 2].size() <= short_string_bytes;
  (are_short ? ThreadPool::serial() : pool).for_ranges(std::ssize(texts), 20, [=](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) hashes[i] = hash_row(texts.subspan(i, 1));
  });
  GroupTable(hashes).assign(groups, [texts](int64_t a, int64_t b) { return SameValue()(texts[a], texts[b]); });
}

template <class T>
void group_equal_rows(std::span<const T> values, Groups& groups, ThreadPool& pool) {
  const int64_t count = groups.of_row().size();
  const size_t width = values.size() / std::max<int64_t>(count, 1);
  const auto row = [=](int64_t i) { return values.subspan(i * width, width); };
  const auto equal = [=](int64_t a, int64_t b) { return std::ranges::equal(row(a), row(b), SameValue()); };
  Tensor memory(DType::uint64, {count});
  const std::span<uint64_t> hashes = memory.values<uint64_t>();
  if constexpr (!is_plain(dtype_of<T>)) {
    if (width == 1 && count > 0) return group_strings(values, hashes, groups, pool);
  }
  std::atomic<bool> hashes_decide = width == 1;
  pool.for_ranges(count, static_cast<int64_t>(width) * (is_plain(dtype_of<T>) ? 2 : 20),
                  [&](int64_t first, int64_t last) {
                    for (int64_t i = first; i < last; ++i) {
                      hashes[i] = hash_row(row(i));
                      if (std::is_floating_point_v<Widened<T>> && !equal(i, i)) hashes_decide = false;
                    }
                  });
  hashes_decide ? GroupTable(hashes).assign(groups, always_equal) : GroupTable(hashes).assign(groups, EqualRows(equal));
}

/// Integers that lie close together, as ids do, are their own slots. Gives false if these do not.
bool group_close_integers(const Tensor& x, Groups& groups) {
  constexpr uint64_t slots_per_element = 8;
  if (!Indices::dtypes.contains(x.dtype()) || x.size() != groups.of_row().size()) return false;
  const int64_t lowest = lowest_index(x);
  const uint64_t spread = static_cast<uint64_t>(highest_index(x)) - lowest;
  if (spread >= slots_per_element * x.size()) return false;
  Tensor memory = empty_slots(static_cast<int64_t>(spread) + 1);
  dispatch<Indices>(x.dtype(), [&]<class T>() {
    groups.assign([=, values = x.values<T>(), slots = memory.values<Group>()](int64_t row, Group next) {
      Group& slot = slots[values[row] - lowest];
      return slot = held_or(slot, next);
    });
  });
  return true;
}

Groups group_equal_slices(const Tensor& x, const AroundAxis& layout, ThreadPool& pool) {
  Tensor rows = x;
  if (layout.outer > 1) {
    const Shape shape{layout.length, layout.outer, layout.inner};
    const Strided from{.strides = {layout.inner, layout.length * layout.inner, 1}};
    rows = Tensor(x.dtype(), shape);
    StridedCopy(x.dtype(), shape, from, dense_layout(shape))(x.data(), rows.data(), pool);
  }
  Groups groups(layout.length);
  if (group_close_integers(rows, groups)) return groups;
  dispatch<Join<Reals, Types<bool, std::string>>>(
      unquantized(x.dtype()), [&]<class T>() { group_equal_rows(std::as_const(rows).values<T>(), groups, pool); });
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
  const int64_t distinct = std::ssize(groups.first_rows());
  gather_rows(x, layout, groups.first_rows(), c.allocate_output(0, with_size(x.shape(), axis, distinct)), c.pool());
  c.set_output(1, c.output_dtype(1) == DType::int32 ? groups.of_row() : wide_indices(groups.of_row(), c.pool()));
  if (c.output_count() > 2) {
    std::vector<int64_t> counts(distinct);
    for (const Group group : groups.of_row().values<Group>()) ++counts[group];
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
  const Groups groups = group_equal_slices(both, AroundAxis(both.shape(), 0), pool);
  return {groups.of_row().values<Group>().begin(), groups.of_row().values<Group>().end()};
}

OpTable unique_ops() {
  OpTable table{{.name = "ListDiff", .shape = list_diff_rule, .kernel = plain_kernel(list_diff_kernel)}};
  for (const std::string_view name : {"Unique", "UniqueV2", "UniqueWithCounts", "UniqueWithCountsV2"}) {
    table.push_back({.name = name, .shape = unique_rule, .kernel = plain_kernel(unique_kernel)});
  }
  return table;
}

}  // namespace runnel
