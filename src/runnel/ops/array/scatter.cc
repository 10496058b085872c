#include "runnel/ops/array/scatter.h"

#include <algorithm>
#include <atomic>
#include <functional>

#include "runnel/compute/expr_math.h"
#include "runnel/compute/map/folds.h"
#include "runnel/compute/strided_copy.h"
#include "runnel/compute/tuples.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/array/picking.h"
#include "runnel/ops/array/row_copier.h"
#include "runnel/ops/array/stages.h"
#include "runnel/ops/math/arithmetic.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

Shape leading_axes(const Shape& indices) { return indices.slice(0, indices.rank() - 1); }

void check_tuple(const Tensor& tuple, int64_t row, const Shape& array) {
  for (int64_t axis = 0; const int64_t index : tuple.as_indices()) {
    if (index < 0 || index >= array[axis]) {
      throw InvalidArgument("index {}, in row {}, is out of range for axis {} of shape {}", index, row, axis, array);
    }
    ++axis;
  }
}

Shape as_tuples(const Shape& indices) { return indices.rank() == 1 ? Shape{indices[0], 1} : indices; }

template <Combine How, class T>
T combined(const T& held, const T& update) {
  using Wide = Arithmetic<T>;
  if constexpr (How == Combine::min) {
    return Widened<T>(update) < Widened<T>(held) ? update : held;
  } else if constexpr (How == Combine::max) {
    return Widened<T>(held) < Widened<T>(update) ? update : held;
  } else if constexpr (How == Combine::add) {
    return static_cast<T>(static_cast<Wide>(held) + static_cast<Wide>(update));
  } else if constexpr (How == Combine::subtract) {
    return static_cast<T>(static_cast<Wide>(held) - static_cast<Wide>(update));
  } else if constexpr (How == Combine::multiply) {
    return static_cast<T>(static_cast<Wide>(held) * static_cast<Wide>(update));
  } else if constexpr (std::is_integral_v<T>) {
    // The lowest integer divided by -1 would trap.
    const bool negates = std::is_signed_v<T> && update == static_cast<T>(-1);
    return negates ? combined<Combine::subtract>(T{0}, held) : static_cast<T>(held / update);
  } else {
    return static_cast<T>(static_cast<Wide>(held) / static_cast<Wide>(update));
  }
}

template <Combine How, class T>
void combine_row(const T* __restrict update, T* __restrict held, int64_t width) {
  int64_t at = 0;
  if constexpr (std::is_arithmetic_v<T>) {
    constexpr int64_t block = 8;  // The compiler vectorizes only loops whose length it knows.
    for (; at + block <= width; at += block) {
      for (int64_t i = 0; i < block; ++i) held[at + i] = combined<How>(held[at + i], update[at + i]);
    }
  }
  for (; at < width; ++at) held[at] = combined<How>(held[at], update[at]);
}

template <Combine How, class T>
void combine_slices(const Scatter::Slices& slices, const Tensor& updates, Tensor& array, int64_t first, int64_t last) {
  const T* update = static_cast<const T*>(updates.data());
  T* const held = static_cast<T*>(array.data());
  for (const int64_t place : slices.places) {
    if (place >= first && place < last) combine_row<How>(update, held + place * slices.width, slices.width);
    update += slices.update_stride;
  }
}

void replace_slices(const Scatter::Slices& slices, const Tensor& updates, Tensor& array, int64_t first, int64_t last) {
  with_row_copier(updates, array, slices.width, [=](auto copy) {
    for (int64_t i = 0; i < std::ssize(slices.places); ++i) {
      const int64_t place = slices.places[i];
      if (place >= first && place < last) copy(slices.update_stride == 0 ? 0 : i, place);
    }
  });
}

/// Sums are by far the commonest, and have SIMD loops.
void add_slices(const Scatter::Slices& slices, const Tensor& updates, Tensor& array, int64_t first, int64_t last) {
  map::PlacedFold(ScalarOp::add, array.dtype())(
      array.data(), updates.data(), {.places = slices.places, .columns = slices.width, .first = first, .last = last});
}

template <Combine How, class List>
Scatter::Loop loop_among(DType dtype) {
  Scatter::Loop loop = nullptr;
  dispatch<List>(unquantized(dtype), [&]<class T>() { loop = combine_slices<How, T>; });
  return loop;
}

Scatter::Loop loop_for(Combine combine, DType dtype) {
  using Ordered = Join<Reals, Types<bool>>;
  switch (combine) {
    case Combine::add:
      return loop_among<Combine::add, Join<Numbers, Types<bool, std::string>>>(dtype);
    case Combine::subtract:
      return loop_among<Combine::subtract, Join<Numbers, Types<bool>>>(dtype);
    case Combine::multiply:
      return loop_among<Combine::multiply, Numbers>(dtype);
    case Combine::divide:
      return loop_among<Combine::divide, Numbers>(dtype);
    case Combine::min:
      return loop_among<Combine::min, Ordered>(dtype);
    case Combine::max:
      return loop_among<Combine::max, Ordered>(dtype);
    default:
      return replace_slices;
  }
}

/// What `combined` does, for real numbers and anything but a division.
Expr recipe_for(Combine combine, DType dtype) {
  const Expr held = Expr::input(0, dtype);
  Expr update = Expr::input(1, dtype);
  if (combine == Combine::add) return held + update;
  if (combine == Combine::subtract) return held - update;
  if (combine == Combine::multiply) return held * update;
  if (combine == Combine::replace) return update;
  return select(combine == Combine::min ? update < held : held < update, update, held);
}

FindRows flat_rows(const ShapeContext& c, int64_t count, const Shape& array) {
  return [=, ignores_bad = ignores_bad_indices(c.attrs())](const Tensor& indices, ThreadPool& pool) {
    return flat_places(indices, count, array, ignores_bad, pool);
  };
}

}  // namespace

ThreadPool& pool_for_preparing(size_t bytes, ThreadPool& pool) {
  constexpr size_t own_cache = 1 << 20;
  return bytes > own_cache ? pool : ThreadPool::serial();
}

Tensor flat_places(const Tensor& indices, int64_t count, const Shape& array, bool ignores_bad, ThreadPool& pool) {
  const int64_t depth = count == 0 ? 0 : indices.size() / count;
  const std::span<const int64_t> sizes = std::span(array.dims()).first(depth);
  const Tensor tuples = indices.dtype() == DType::int32 ? indices : wide_indices(indices, pool);
  Tensor result(DType::int64, {count});
  const std::span<int64_t> places = result.values<int64_t>();
  std::atomic<bool> all_in_range = true;
  pool.for_ranges(count, depth, [&](int64_t first, int64_t last) {
    dispatch<Indices>(tuples.dtype(), [&]<class Index>() {
      const Index* const own = tuples.values<Index>().data() + first * depth;
      if (!flatten_tuples(own, sizes, places.subspan(first, last - first))) all_in_range = false;
    });
  });
  if (!all_in_range && !ignores_bad) {
    const int64_t row = std::ranges::find(places, -1) - places.begin();
    check_tuple(tuples.view(row * depth, {depth}), row, array);
  }
  return result;
}

void check_divisors(const Tensor& updates) {
  dispatch<Numbers>(unquantized(updates.dtype()), [&]<class T>() {
    const auto is_zero = [](T update) { return static_cast<Widened<T>>(update) == Widened<T>{}; };
    if (std::ranges::any_of(updates.values<T>(), is_zero)) throw InvalidArgument("cannot divide by zero");
  });
}

bool ignores_bad_indices(const Attrs& attrs) {
  const auto policy = attrs.get_or<std::string>("bad_indices_policy", "");
  if (policy.empty() || policy == "DEFAULT" || policy == "ERROR" || policy == "IGNORE") return policy == "IGNORE";
  throw InvalidArgument(R"(bad_indices_policy is "{}". Use "DEFAULT", "ERROR" or "IGNORE")", policy);
}

Shape picked_shape(const Shape& array, const Shape& indices) {
  if (array.is_scalar() || indices.is_scalar()) {
    throw InvalidArgument("indices {} and the shape {} that they point into must each have an axis", indices, array);
  }
  if (!array.has_rank() || indices[-1] == unknown) return Shape::unknown_rank();
  if (indices[-1] > array.rank()) {
    throw InvalidArgument("indices {} point along {} axes, but shape {} has only {}", indices, indices[-1], array,
                          array.rank());
  }
  return concatenate(leading_axes(indices), array.slice(static_cast<int>(indices[-1]), array.rank()));
}

void gather_slices(const Tensor& array, const Tensor& indices, bool ignores_bad, Tensor& output, ThreadPool& pool) {
  const int64_t count = leading_axes(indices.shape()).size();
  if (array.size() == 0 && count > 0) {
    throw InvalidArgument("there is nothing for indices {} to pick from the empty shape {}", indices.shape(),
                          array.shape());
  }
  if (output.size() == 0) return;
  const Tensor flat = flat_places(indices, count, array.shape(), ignores_bad, pool);
  const auto places = flat.values<int64_t>();
  const int64_t width = output.size() / count;
  if (!ignores_bad || lowest_index(flat) >= 0) {
    return gather_rows(array, AroundAxis({array.size() / width, width}, 0), places, output, pool);
  }
  fill_with(output, Tensor::zeros(output.dtype(), {}), pool);
  const RowCopier copy(array, output, width);
  for (int64_t i = 0; i < count; ++i) {
    if (places[i] >= 0) copy(places[i], i);
  }
}

void check_tuple_updates(const Shape& array, const Shape& indices, const Shape& updates) {
  const Shape expected = picked_shape(array, as_tuples(indices));
  if (array.size() == 0 && (indices.size() > 0 || updates.size() > 0)) {
    throw InvalidArgument("there is no place for updates {} in the empty shape {}", updates, array);
  }
  if (!updates.compatible_with(expected) && (indices.size() != 0 || updates.size() != 0)) {
    throw InvalidArgument("updates has shape {}, but indices {} into {} need {}", updates, indices, array, expected);
  }
}

Scatter::Scatter(Combine combine, Tensor places, int64_t width, const Tensor& updates)
    : places_(std::move(places)),
      slices_{places_.values<int64_t>(), width, width},
      updates_(updates),
      loop_(loop_for(combine, updates.dtype())) {
  if (slices_.places.empty()) return;
  if (combine == Combine::divide && !(floats | complexes).contains(updates.dtype())) check_divisors(updates);
  if (updates.rank() > 0) {
    if (combine == Combine::add && map::vector_folds(ScalarOp::add, updates.dtype()).into_places) loop_ = add_slices;
    return;
  }
  updates_ = Tensor(updates.dtype(), {width});
  fill_with(updates_, updates, ThreadPool::serial());
  slices_.update_stride = 0;
}

Scatter Scatter::at_tuples(Combine combine, const Shape& array, const Tensor& indices, const Tensor& updates,
                           bool ignores_bad, ThreadPool& pool) {
  check_tuple_updates(array, indices.shape(), updates.shape());
  if (updates.size() == 0) return {combine, Tensor(DType::int64, {0}), 0, updates};
  const int64_t count = leading_axes(as_tuples(indices.shape())).size();
  ThreadPool& preparing = pool_for_preparing(count * sizeof(int64_t), pool);
  return {combine, flat_places(indices, count, array, ignores_bad, preparing), updates.size() / count, updates};
}

Scatter Scatter::at_rows(Combine combine, const Shape& array, const Tensor& indices, const Tensor& updates,
                         ThreadPool& pool) {
  check_row_updates(array, indices.shape(), updates.shape());
  ThreadPool& preparing = pool_for_preparing(indices.size() * sizeof(int64_t), pool);
  return {combine, flat_places(indices, indices.size(), array, false, preparing), without_axis(array, 0).size(),
          updates};
}

void Scatter::apply(Tensor& array, ThreadPool& pool) const {
  if (slices_.places.empty() || slices_.width == 0) return;
  const Tensor updates = apart_from(array, updates_);
  share_rows(array.size() / slices_.width, slices_.width, std::ssize(slices_.places) * slices_.width, pool,
             [&](int64_t first, int64_t last) { loop_(slices_, updates, array, first, last); });
}

void check_row_updates(const Shape& array, const Shape& indices, const Shape& updates) {
  if (array.is_scalar()) throw InvalidArgument("a scalar has no rows to update");
  if (!array.has_rank() || updates.is_scalar()) return;
  if (const Shape expected = concatenate(indices, without_axis(array, 0)); !updates.compatible_with(expected)) {
    throw InvalidArgument("updates has shape {}, but indices {} into {} need {} or a scalar", updates, indices, array,
                          expected);
  }
}

Stages gather_slices_stages(const ShapeContext& c, const Shape& array) {
  const int64_t count = leading_axes(c.shape(1)).size();
  const int64_t width = c.output(0).size() / count;
  const PickRows pick{.dtype = c.output_dtype(0), .length = array.size() / width, .count = count, .width = width};
  Stages stages(c);
  const int picks = add_picks(stages, 1, count, flat_rows(c, count, array));
  stages.outputs = {stages.add(pick, {0, picks}, {pick.dtype, c.output(0)})};
  return stages;
}

std::optional<Stages> scatter_stages(const ShapeContext& c, Stages stages, Combine combine, Indexing indexing,
                                     int array, int indices) {
  int updates = indices + 1;
  const DType dtype = c.dtype(updates);
  if (combine == Combine::divide || !real_numbers.contains(dtype)) return std::nullopt;
  const bool is_variable = array < c.input_count() && c.dtype(array) == DType::resource;
  const Shape shape = spec_of_array(c, stages, array).shape;
  const bool takes_rows = indexing == Indexing::rows;
  const int64_t count = (takes_rows ? c.shape(indices) : leading_axes(as_tuples(c.shape(indices)))).size();
  const int64_t width = takes_rows ? without_axis(shape, 0).size() : c.shape(updates).size() / count;
  if (c.shape(updates).is_scalar()) updates = add_fill(c, stages, updates, {count, width});
  const PlaceRows place{dtype, shape.size() / width, count, width, recipe_for(combine, dtype)};
  const std::vector inputs{array, updates, add_moves(stages, indices, count, flat_rows(c, count, shape))};
  if (is_variable) {
    stages.add_update(place, inputs);
  } else {
    stages.outputs = {stages.add(place, inputs, {dtype, shape})};
  }
  return stages;
}

Tensor& output_from_input(KernelContext& c) {
  if (const Tensor& shared = c.input(0); !shared.is_unique()) {
    Tensor& output = c.output_shape(0).is_known() ? c.output(0) : c.allocate_output(0, shared.shape());
    const Strided in_order{.strides = {1}};
    StridedCopy(shared.dtype(), {shared.size()}, in_order, in_order)(shared.data(), output.data(), c.pool());
    return output;
  }
  Tensor input = c.take_input(0);
  c.set_output(0, input.is_unique() ? std::move(input) : input.copy());
  return c.output(0);
}

Tensor apart_from(const Tensor& target, const Tensor& source) {
  const std::less<> precedes;
  const std::byte* const a = target.bytes().data();
  const std::byte* const b = source.bytes().data();
  return precedes(a, b + source.byte_size()) && precedes(b, a + target.byte_size()) ? source.copy() : source;
}

}  // namespace runnel
