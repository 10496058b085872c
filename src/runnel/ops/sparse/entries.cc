#include "runnel/ops/sparse/entries.h"

#include <algorithm>
#include <array>
#include <bit>
#include <memory>
#include <numeric>

#include "runnel/compute/map/loops.h"
#include "runnel/compute/map/values.h"
#include "runnel/compute/step.h"
#include "runnel/ops/array/key_sort.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/array/picking.h"
#include "runnel/ops/array/row_copier.h"
#include "runnel/ops/math/elementwise.h"

namespace runnel {
namespace {

/// The coordinates along one axis are `least` plus a number of `bits` bits.
struct Spread {
  uint64_t least;
  int bits;
};

Spread spread_along(const IndexMatrix& indices, int64_t axis) {
  int64_t least = INT64_MAX;
  int64_t greatest = INT64_MIN;
  for (int64_t entry = 0; entry < indices.count(); ++entry) {
    least = std::min(least, indices[entry][axis]);
    greatest = std::max(greatest, indices[entry][axis]);
  }
  const auto origin = static_cast<uint64_t>(least);
  return {origin, static_cast<int>(std::bit_width(static_cast<uint64_t>(greatest) - origin))};
}

Tensor as_vector(const Places& places) { return Tensor::wrap(std::span(places), {std::ssize(places)}); }

}  // namespace

IndexMatrix::IndexMatrix(const Tensor& indices)
    : tensor_(converted(indices, DType::int64, indices.shape(), ThreadPool::serial())),
      count_(indices.shape()[0]),
      rank_(indices.shape()[1]) {}

IndexMatrix IndexMatrix::along(const Dims& axes) const {
  return IndexMatrix(gathered(tensor_, 1, axes, ThreadPool::serial()));
}

IndexMatrix IndexMatrix::along(int64_t first, int64_t last) const {
  Tensor kept(DType::int64, {count_, last - first});
  run_primitive(Copy{DType::int64, kept.shape(), {.offset = first, .strides = {rank_, 1}}}, {tensor_.data()},
                {kept.data()}, ThreadPool::serial());
  return IndexMatrix(kept);
}

IndexMatrix IndexMatrix::shifted(const Dims& offsets) const {
  Tensor moved(DType::int64, tensor_.shape());
  const int64_t* from = tensor_.values<int64_t>().data();
  int64_t* to = moved.values<int64_t>().data();
  for (int64_t entry = 0; entry < count_; ++entry) {
    for (const uint64_t offset : offsets) *to++ = static_cast<int64_t>(static_cast<uint64_t>(*from++) + offset);
  }
  return IndexMatrix(moved);
}

void IndexMatrix::check_inside(const Dims& sizes) const {
  const int64_t* next = tensor_.values<int64_t>().data();
  for (int64_t entry = 0; entry < count_; ++entry) {
    for (const int64_t size : sizes) {
      if (const int64_t index = *next++; index >= 0 && index < size) continue;
      throw InvalidArgument("index {} of entry {} is outside shape {}", Dims((*this)[entry]), entry, sizes);
    }
  }
}

void IndexMatrix::check_rising() const {
  for (int64_t entry = 1; entry < count_; ++entry) {
    if (std::is_lt(compare_indices((*this)[entry - 1], (*this)[entry]))) continue;
    throw InvalidArgument("index {} of entry {} is repeated or out of order. Sort the entries with SparseReorder.",
                          Dims((*this)[entry]), entry);
  }
}

bool IndexMatrix::is_sorted() const {
  for (int64_t entry = 1; entry < count_; ++entry) {
    if (std::is_gt(compare_indices((*this)[entry - 1], (*this)[entry]))) return false;
  }
  return true;
}

// Each key holds as many of an entry's coordinates as fit, from the last axis on. One round is enough unless the
// indices are spread very widely.
Places IndexMatrix::sorted_order() const {
  Places order(count_);
  std::iota(order.begin(), order.end(), 0);
  if (is_sorted()) return order;
  const auto memory = std::make_unique_for_overwrite<Keyed[]>(2 * count_);
  const std::span<Keyed> items(memory.get(), count_);
  std::ranges::transform(order, items.begin(), [](int64_t entry) { return Keyed{0, entry}; });
  const auto sort = [&] { sort_by_key(items, {memory.get() + count_, items.size()}); };
  int used = 0;
  for (int64_t axis = rank_; axis-- > 0;) {
    const Spread spread = spread_along(*this, axis);
    if (spread.bits == 0) continue;
    if (used + spread.bits > 64) {
      sort();
      for (Keyed& item : items) item.key = 0;
      used = 0;
    }
    for (Keyed& item : items) item.key |= (static_cast<uint64_t>((*this)[item.place][axis]) - spread.least) << used;
    used += spread.bits;
  }
  sort();
  std::ranges::transform(items, order.begin(), &Keyed::place);
  return order;
}

Places IndexMatrix::offsets(const Dims& strides) const {
  Places offsets(count_);
  const int64_t* next = tensor_.values<int64_t>().data();
  for (int64_t& offset : offsets) {
    offset = std::inner_product(strides.begin(), strides.end(), next, int64_t{0});
    next += rank_;
  }
  return offsets;
}

Groups::Groups(const IndexMatrix& indices) : of_entry(indices.count()) {
  for (const int64_t entry : indices.sorted_order()) {
    if (firsts.empty() || std::is_neq(compare_indices(indices[firsts.back()], indices[entry]))) firsts.push_back(entry);
    of_entry[entry] = count() - 1;
  }
}

// Which list is ahead cannot be predicted, so nothing here branches on it.
Merged::Merged(const IndexMatrix& a, const IndexMatrix& b)
    : indices(DType::int64, {a.count() + b.count(), a.rank()}),
      from_a(a.count() + b.count()),
      from_b(a.count() + b.count()) {
  const int64_t rank = a.rank();
  const int64_t* const a_indices = a.tensor().values<int64_t>().data();
  const int64_t* const b_indices = b.tensor().values<int64_t>().data();
  int64_t* written = indices.values<int64_t>().data();
  int64_t count = 0;
  for (int64_t i = 0, j = 0, a_count = a.count(), b_count = b.count(); i < a_count || j < b_count; ++count) {
    const std::array heads{a_indices + i * rank, b_indices + j * rank};
    bool takes_a = i < a_count;
    bool takes_b = j < b_count;
    for (int64_t axis = takes_a && takes_b ? rank : 0; axis-- > 0;) {
      const int64_t x = heads[0][axis];
      const int64_t y = heads[1][axis];
      takes_a = (x < y) | ((x == y) & takes_a);
      takes_b = (y < x) | ((x == y) & takes_b);
    }
    for (int64_t axis = 0; axis < rank; ++axis) *written++ = heads[!takes_a][axis];
    from_a[count] = (i - absent) * takes_a + absent;
    from_b[count] = (j - absent) * takes_b + absent;
    i += takes_a;
    j += takes_b;
  }
  indices = indices.rows(0, count);
  from_a.resize(count);
  from_b.resize(count);
}

Tensor Merged::combine(const Tensor& a, const Tensor& b, BinaryRecipe recipe, ThreadPool& pool) const {
  return combined(picked_or_zero(a, from_a, pool), picked_or_zero(b, from_b, pool), recipe, pool);
}

Places find_entries(const IndexMatrix& wanted, const IndexMatrix& stored) {
  const Places wanted_order = wanted.sorted_order();
  const Places stored_order = stored.sorted_order();
  Places found(wanted.count(), absent);
  for (size_t i = 0, j = 0; i < wanted_order.size() && j < stored_order.size();) {
    const std::strong_ordering order = compare_indices(wanted[wanted_order[i]], stored[stored_order[j]]);
    if (std::is_eq(order)) found[wanted_order[i]] = stored_order[j];
    if (std::is_lteq(order)) ++i;
    if (std::is_gteq(order)) ++j;
  }
  return found;
}

Tensor picked(const Tensor& values, std::span<const int64_t> places, ThreadPool& pool) {
  return gathered(values, 0, places, pool);
}

Tensor picked_or_zero(const Tensor& values, std::span<const int64_t> places, ThreadPool& pool) {
  // With a zero in front, no branch depends on the places.
  Tensor padded(values.dtype(), {values.size() + 1});
  run_primitive(ZeroPad{values.dtype(), values.shape(), {-absent}, {0}}, {values.data()}, {padded.data()}, pool);
  Tensor rows(values.dtype(), {std::ssize(places)});
  pool.for_ranges(rows.size(), 2, [&](int64_t first, int64_t last) {
    with_row_copier(padded, rows, 1, [=](auto copy) {
      for (int64_t i = first; i < last; ++i) copy(places[i] - absent, i);
    });
  });
  return rows;
}

Tensor combined(const Tensor& x, const Tensor& y, Expr (*recipe)(Expr x, Expr y), ThreadPool& pool) {
  const Shape shape = broadcast(x.shape(), y.shape());
  const Expr value = recipe(Expr::input(0, x.dtype()), Expr::input(1, y.dtype()));
  Tensor result(value.dtype(), shape);
  run_primitive(Map{.shape = shape,
                    .inputs = {{x.dtype(), broadcast_strides(x.shape(), shape)},
                               {y.dtype(), broadcast_strides(y.shape(), shape)}},
                    .outputs = {value}},
                {x.data(), y.data()}, {result.data()}, pool);
  return result;
}

Tensor multiplied(const Tensor& x, const Tensor& y, ThreadPool& pool) {
  return combined(x, y, [](Expr a, Expr b) { return a * b; }, pool);
}

Tensor conjugated(const Tensor& x, ThreadPool& pool) {
  const auto first_conjugate = [](Expr a, Expr) { return conj(a); };
  return complexes.contains(x.dtype()) ? combined(x, x, first_conjugate, pool) : x;
}

Tensor widened(const Tensor& x, ThreadPool& pool) {
  return converted(x, map::computed_type(x.dtype()), x.shape(), pool);
}

void scatter_entries(Combine how, const Tensor& values, const Places& ids, Tensor& totals, ThreadPool& pool) {
  Scatter::at_rows(how, totals.shape(), as_vector(ids), values, pool).apply(totals, pool);
}

Tensor reduce_groups(Combine how, const Tensor& values, const Places& ids, int64_t count, ThreadPool& pool) {
  const Tensor wide = widened(values, pool);
  Tensor totals = Tensor::zeros(wide.dtype(), {count});
  // A maximum starts from one of its own values, which may all be below zero.
  if (how != Combine::add) scatter_entries(Combine::replace, wide, ids, totals, pool);
  scatter_entries(how, wide, ids, totals, pool);
  return converted(totals, values.dtype(), totals.shape(), pool);
}

Tensor softmax_in_groups(const Tensor& values, const Places& ids, int64_t count, ThreadPool& pool) {
  const Tensor logits = widened(values, pool);
  Tensor shares(logits.dtype(), logits.shape());
  const auto apply = [&](ScalarOp op, const Tensor& x, const Tensor& y) {
    pool.for_ranges(shares.size(), 1, [&, loop = map::find_loop(op, x.dtype())](int64_t first, int64_t last) {
      const size_t at = first * size_of(x.dtype());
      loop(&shares.bytes()[at], &x.bytes()[at], &y.bytes()[at], nullptr, last - first, 0);
    });
  };
  const auto of_own_group = [&](Combine how, const Tensor& x) {
    return picked(reduce_groups(how, x, ids, count, pool), ids, pool);
  };
  apply(ScalarOp::sub, logits, of_own_group(Combine::max, logits));
  apply(ScalarOp::exp, shares, shares);
  apply(ScalarOp::div, shares, of_own_group(Combine::add, shares));
  return converted(shares, values.dtype(), values.shape(), pool);
}

}  // namespace runnel
