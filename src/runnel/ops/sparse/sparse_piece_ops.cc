// Ops that sort sparse tensors, join them and cut them up.

#include <algorithm>
#include <vector>

#include "runnel/graph/call.h"
#include "runnel/graph/gradient_context.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/nn/arrays.h"
#include "runnel/ops/sparse/coo.h"

namespace runnel {
namespace {

void reorder_kernel(KernelContext& c) { Coo::from(c, 0).sorted(c.pool()).set_outputs(c); }

void reorder_gradient(GradientContext& g) { g.set(1, Reordering(g.input(0), g.input(2)).undo(g.upstream(1))); }

void concat_rule(ShapeContext& c) {
  const int parts = c.input_count() / 3;
  CooSizes whole{0, unknown};
  for (int i = 0; i < parts; ++i) {
    const CooSizes part = CooSizes::of(c.shape(i), c.shape(parts + i), c.shape(2 * parts + i));
    whole = {add_sizes(whole.count, part.count), common_rank(whole.rank, part.rank)};
  }
  whole.set_outputs(c);
}

void concat_kernel(KernelContext& c, int64_t concat_dim) {
  const int parts = c.input_count() / 3;
  Dims sizes = c.input(2 * parts).as_indices();
  const int axis = normalize_axis(concat_dim, static_cast<int>(sizes.size()));
  Dims offsets(sizes.size(), 0);
  Tensors indices;
  Tensors values;
  for (int i = 0; i < parts; ++i) {
    const Coo part = Coo::from(c.input(i), c.input(parts + i), c.input(2 * parts + i));
    sizes[axis] = part.sizes[axis];
    if (part.sizes != sizes) {
      throw InvalidArgument("shapes {} and {} may differ only along axis {}", c.input(2 * parts).as_indices(),
                            part.sizes, axis);
    }
    indices.push_back(i == 0 ? part.indices.tensor() : part.indices.shifted(offsets).tensor());
    values.push_back(part.values);
    offsets[axis] = add_sizes(offsets[axis], part.sizes[axis]);
  }
  sizes[axis] = offsets[axis];
  const Coo whole{IndexMatrix(joined(indices, c.output_shape(0))), joined(values, c.output_shape(1)), sizes};
  whole.sorted(c.pool()).set_outputs(c);
}

/// These entries of `whole`, as a tensor of these `sizes` whose corner is at `start`.
Coo box_of(const Coo& whole, const Places& entries, const Dims& start, const Dims& sizes, ThreadPool& pool) {
  Tensor indices(DType::int64, {std::ssize(entries), whole.rank()});
  int64_t* written = indices.values<int64_t>().data();
  for (const int64_t entry : entries) {
    const int64_t* index = whole.indices[entry].data();
    for (const int64_t corner : start) *written++ = *index++ - corner;
  }
  return {IndexMatrix(indices), picked(whole.values, entries, pool), sizes};
}

void split_rule(ShapeContext& c) {
  c.with_rank(0, 0, "split_dim");
  const int64_t rank = CooSizes::of(c, 1).rank;
  for (int i = 0, parts = c.output_count() / 3; i < parts; ++i) {
    c.set_output(i, {unknown, rank});
    c.set_output(parts + i, {unknown});
    c.set_output(2 * parts + i, {rank});
  }
}

void split_kernel(KernelContext& c) {
  const Coo whole = Coo::checked(c, 1);
  const int axis = normalize_axis(c.input(0).as_index(), whole.rank());
  const int parts = c.output_count() / 3;
  const int64_t length = whole.sizes[axis];
  if (parts > length) throw InvalidArgument("axis {} of shape {} cannot make {} parts", axis, whole.sizes, parts);
  if (parts == 1) return whole.set_outputs(c);
  const int64_t shorter = length / parts;
  const int64_t longer_parts = length % parts;
  const auto start_of = [&](int64_t part) { return part * shorter + std::min(part, longer_parts); };
  std::vector<Places> entries(parts);
  for (int64_t entry = 0; entry < whole.count(); ++entry) {
    const int64_t index = whole.indices[entry][axis];
    entries[index < start_of(longer_parts) ? index / (shorter + 1) : (index - longer_parts) / shorter].push_back(entry);
  }
  Dims start(whole.rank(), 0);
  Dims sizes = whole.sizes;
  for (int part = 0; part < parts; ++part) {
    start[axis] = start_of(part);
    sizes[axis] = start_of(part + 1) - start[axis];
    box_of(whole, entries[part], start, sizes, c.pool()).set_outputs(c, part, parts);
  }
}

void slice_rule(ShapeContext& c) {
  const int64_t box_rank = common_rank(c.with_rank(3, 1, "start")[0], c.with_rank(4, 1, "size")[0]);
  CooSizes{unknown, common_rank(CooSizes::of(c, 0).rank, box_rank)}.set_outputs(c);
}

/// How far `to` lies past `from`. That may not fit in 63 bits.
uint64_t distance_between(int64_t from, int64_t to) { return static_cast<uint64_t>(to) - static_cast<uint64_t>(from); }

Places entries_in_box(const IndexMatrix& indices, std::span<const int64_t> start, std::span<const int64_t> sizes) {
  Places entries(indices.count());
  size_t count = 0;
  const int64_t* index = indices.tensor().values<int64_t>().data();
  for (int64_t entry = 0; entry < std::ssize(entries); ++entry) {
    // An index before the start wraps round to a distance beyond any size that the box can have.
    bool is_inside = true;
    for (size_t axis = 0; axis < start.size(); ++axis) {
      is_inside &= distance_between(start[axis], *index++) < static_cast<uint64_t>(sizes[axis]);
    }
    entries[count] = entry;
    count += is_inside;
  }
  entries.resize(count);
  return entries;
}

void slice_kernel(KernelContext& c) {
  const Coo whole = Coo::from(c, 0);
  const Dims start = c.input(3).as_indices();
  Dims sizes = c.input(4).as_indices();
  for (int axis = 0; axis < whole.rank(); ++axis) {
    if (sizes[axis] < 0) throw InvalidArgument("the size {} must not be negative", c.input(4).as_indices());
    const uint64_t rest = distance_between(std::min(start[axis], whole.sizes[axis]), whole.sizes[axis]);
    sizes[axis] = static_cast<int64_t>(std::min<uint64_t>(sizes[axis], rest));
  }
  box_of(whole, entries_in_box(whole.indices, start, sizes), start, sizes, c.pool()).set_outputs(c);
}

void slice_gradient(GradientContext& g) {
  g.set(1, apply_op("SparseSliceGrad", {g.upstream(1), g.input(0), g.input(3), g.output(0)}).outputs[0]);
}

void slice_grad_rule(ShapeContext& c) {
  CooSizes::of(c.shape(3), c.shape(0), c.shape(2));
  const CooSizes input = CooSizes::of(c.shape(1), {unknown}, c.shape(2));
  c.set_output(0, {input.count});
}

void slice_grad_kernel(KernelContext& c) {
  const IndexMatrix kept = IndexMatrix(c.input(3)).shifted(c.input(2).as_indices());
  c.set_output(0, picked_or_zero(c.input(0), find_entries(IndexMatrix(c.input(1)), kept), c.pool()));
}

}  // namespace

OpTable sparse_piece_ops() {
  return {
      {.name = "SparseReorder",
       .shape = [](ShapeContext& c) { CooSizes::of(c, 0).set_outputs(c); },
       .kernel = plain_kernel(reorder_kernel),
       .gradient = reorder_gradient},
      {.name = "SparseConcat",
       .shape = concat_rule,
       .kernel = [](const Attrs& attrs) -> Kernel {
         return [axis = attrs.get<int64_t>("concat_dim")](KernelContext& c) { concat_kernel(c, axis); };
       },
       .gradient = no_gradient},
      {.name = "SparseSplit", .shape = split_rule, .kernel = plain_kernel(split_kernel)},
      {.name = "SparseSlice", .shape = slice_rule, .kernel = plain_kernel(slice_kernel), .gradient = slice_gradient},
      {.name = "SparseSliceGrad", .shape = slice_grad_rule, .kernel = plain_kernel(slice_grad_kernel)}};
}

}  // namespace runnel
