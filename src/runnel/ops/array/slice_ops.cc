// Slices. In a run, a rule asks where a slice begins only if the shape depends on that, so that a loop over `x[i]`
// keeps one plan.

#include <algorithm>

#include "runnel/api/core.h"
#include "runnel/compute/strided_copy.h"
#include "runnel/graph/gradient_context.h"
#include "runnel/graph/operators.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/array/scatter.h"
#include "runnel/ops/array/selection.h"
#include "runnel/ops/variables/variable_update.h"

namespace runnel {
namespace {

Work copy_of(const ShapeContext& c, const Selection& selection) {
  return {.primitive = Copy{c.dtype(0), selection.shape(), selection.layout(c.shape(0))}, .inputs = {0}};
}

void set_output_to_selection(KernelContext& c, const Selection& selection) {
  set_output_to_part(c, 0, c.input(0), selection.shape(), selection.layout(c.input(0).shape()));
}

void slice_rule(ShapeContext& c) {
  c.with_rank(1, 1, "begin");
  c.with_rank(2, 1, "size");
  const Shape input = merge(shape_with_rank_of(c, 1, "begin"), shape_with_rank_of(c, 2, "size"));
  Shape output = merge(c.shape_value(2), Shape::of_rank(input.rank()));
  if (!c.running() || !output.is_known()) {
    const std::optional<Dims> begin = c.indices(1);
    const std::optional<Dims> size = c.indices(2);
    if (begin && size) output = select_block(input, *begin, *size).shape();
  }
  c.set_output(0, std::move(output));
}

std::optional<Work> slice_work(const ShapeContext& c) {
  const std::optional<Dims> begin = c.indices(1);
  if (!begin) return std::nullopt;
  return copy_of(c, select_block(c.shape(0), *begin, c.output(0).dims()));
}

void slice_kernel(KernelContext& c) {
  set_output_to_selection(c, select_block(c.input(0).shape(), c.input(1).as_indices(), c.output_shape(0).dims()));
}

void slice_gradient(GradientContext& g) {
  const AnyOperand before = cast<int64_t>(g.input(1));
  const AnyOperand after = shape<int64_t>(g.input(0)) - shape<int64_t>(g.output()) - before;
  g.set(0, pad(g.upstream(), pack({before, after}, {.axis = 1})));
}

// Inputs 1, 2 and 3 of every strided op are begin, end and strides.

int64_t entry_count(const ShapeContext& c) {
  const Shape begin = c.with_rank(1, 1, "begin");
  if (begin == c.shape(2) && begin == c.shape(3)) return begin[0];
  return merge(begin, merge(c.shape(2), c.shape(3)))[0];
}

SliceEntries known_entries(const ShapeContext& c) { return {entry_count(c), c.indices(1), c.indices(2), c.indices(3)}; }

SliceEntries actual_entries(const KernelContext& c) {
  return {c.input(1).size(), c.input(1).as_indices(), c.input(2).as_indices(), c.input(3).as_indices()};
}

Shape strided_slice_shape(const ShapeContext& c, const Shape& input) {
  const int64_t count = entry_count(c);
  if (count == unknown || !input.has_rank()) return Shape::unknown_rank();
  const SliceMasks masks(c.attrs());
  const bool wants_bounds = !c.running() || masks.shape_needs_bounds(count);
  const SliceEntries entries = wants_bounds ? known_entries(c) : SliceEntries{.count = count, .strides = c.indices(3)};
  return select_strided(input, entries, masks).result;
}

std::optional<Work> strided_slice_work(const ShapeContext& c) {
  const SliceEntries entries = known_entries(c);
  if (!entries.begin || !entries.end || !entries.strides) return std::nullopt;
  return copy_of(c, select_strided(c.shape(0), entries, SliceMasks(c.attrs())).selection);
}

Kernel strided_slice_kernel(const Attrs& attrs) {
  return [masks = SliceMasks(attrs)](KernelContext& c) {
    set_output_to_selection(c, select_strided(c.input(0).shape(), actual_entries(c), masks).selection);
  };
}

/// Applies a strided op with the entries and masks of the node being differentiated.
AnyOperand apply_with_same_entries(GradientContext& g, std::string_view op, AnyOperand first,
                                   std::initializer_list<AnyOperand> last) {
  std::vector<AnyOperand> inputs{std::move(first)};
  for (int i = 1; i <= 3; ++i) inputs.push_back(cast<int64_t>(g.input(i)));
  inputs.insert(inputs.end(), last);
  Attrs masks;
  for (const auto& [name, value] : g.attrs()) {
    if (name.ends_with("_mask")) masks.set(name, value);
  }
  return apply_op(op, inputs, std::move(masks)).outputs[0];
}

/// Whether the slice is `x[i]`.
bool picks_one_row(const GradientContext& g) {
  const auto mask = [&](const char* name) { return g.attr<int64_t>(name); };
  return g.input(1).shape() == Shape{1} && mask("shrink_axis_mask") == 1 &&
         (mask("begin_mask") | mask("ellipsis_mask") | mask("new_axis_mask")) == 0;
}

void strided_slice_gradient(GradientContext& g) {
  if (picks_one_row(g)) {
    const AnyOperand sizes = shape<int64_t>(g.input(0));
    const AnyOperand row = cast<int64_t>(g.input(1));
    return g.set_sparse(0, {expand_dims(g.upstream(), 0), select(row < 0, row + slice(sizes, {0}, {1}), row), sizes});
  }
  g.set(0, apply_with_same_entries(g, "StridedSliceGrad", shape<int64_t>(g.input(0)), {g.upstream()}));
}

void strided_slice_grad_rule(ShapeContext& c) {
  Shape whole = c.new_shape(0);
  const Shape sliced = strided_slice_shape(c, whole);
  if (!sliced.compatible_with(c.shape(4))) {
    throw InvalidArgument("dy has shape {}, but this slice of shape {} has shape {}", c.shape(4), whole, sliced);
  }
  c.set_output(0, std::move(whole));
}

Kernel strided_slice_grad_kernel(const Attrs& attrs) {
  return [masks = SliceMasks(attrs)](KernelContext& c) {
    Tensor& whole = c.output(0);
    const Selection selection = select_strided(whole.shape(), actual_entries(c), masks).selection;
    const Shape part = selection.shape();
    if (part != whole.shape()) fill_with(whole, Tensor::zeros(whole.dtype(), {}), c.pool());
    const StridedCopy copy(whole.dtype(), part, dense_layout(part), selection.layout(whole.shape()));
    copy(c.input(4).data(), whole.data(), c.pool());
  };
}

/// Writes input 4, broadcast, over a strided slice of an array. Making it finds all that can be wrong.
StridedCopy slice_writer(const KernelContext& c, const Shape& array, const SliceMasks& masks) {
  const auto [selection, result] = select_strided(array, actual_entries(c), masks);
  const Shape part = selection.shape();
  Strided from{.strides = Dims(part.rank(), 0)};
  if (part.size() > 0) {
    Shape value = c.input(4).shape();
    while (value.rank() > std::ssize(result) && value[0] == 1) value = without_axis(value, 0);
    if (broadcast(value, result) != Shape(result)) {
      throw InvalidArgument("a value of shape {} cannot be broadcast to a slice of shape {}", value, result);
    }
    // The slice and its selection differ only by axes of size 1.
    const Dims strides = broadcast_strides(value, result).strides;
    for (int axis = 0, match = 0; axis < part.rank(); ++axis) {
      if (part[axis] == 1) continue;
      while (result[match] == 1) ++match;
      from.strides[axis] = strides[match++];
    }
  }
  return {c.input(4).dtype(), part, from, selection.layout(array)};
}

void assign_rule(ShapeContext& c) {
  entry_count(c);
  shape_to_update(c, c.dtype(4));
}

Kernel assign_kernel(const Attrs& attrs) {
  return [masks = SliceMasks(attrs)](KernelContext& c) {
    LockedVariable variable(c, c.input(4).dtype());
    const StridedCopy write = slice_writer(c, variable.value().shape(), masks);
    Tensor& held = variable.writable();
    write(apart_from(held, c.input(4)).data(), held.data(), c.pool());
    if (c.output_count() > 0) c.set_output(0, c.input(0));
  };
}

void update_rule(ShapeContext& c) {
  entry_count(c);
  c.set_output(0, c.shape(0));
}

Kernel update_kernel(const Attrs& attrs) {
  return [masks = SliceMasks(attrs)](KernelContext& c) {
    const StridedCopy write = slice_writer(c, c.input(0).shape(), masks);
    write(c.input(4).data(), output_from_input(c).data(), c.pool());
  };
}

void update_gradient(GradientContext& g) {
  const AnyOperand& value = g.input(4);
  if (g.needs(0)) g.set(0, apply_with_same_entries(g, "TensorStridedSliceUpdate", g.upstream(), {zeros_like(value)}));
  if (!g.needs(4)) return;
  const AnyOperand sliced = apply_with_same_entries(g, "StridedSlice", g.upstream(), {});
  g.set(4, sum_to_shape_of(sliced + zeros_like(value), value));  // The value may have more axes than the slice.
}

}  // namespace

OpTable slice_ops() {
  return {
      {.name = "Slice",
       .shape = slice_rule,
       .work = slice_work,
       .kernel = plain_kernel(slice_kernel),
       .gradient = slice_gradient,
       .traits = {.rearranges = true}},
      {.name = "StridedSlice",
       .shape = [](ShapeContext& c) { c.set_output(0, strided_slice_shape(c, c.shape(0))); },
       .work = strided_slice_work,
       .kernel = strided_slice_kernel,
       .gradient = strided_slice_gradient,
       .traits = {.rearranges = true}},
      {.name = "StridedSliceGrad",
       .shape = strided_slice_grad_rule,
       .kernel = strided_slice_grad_kernel,
       .gradient = [](GradientContext& g) { g.set(4, apply_with_same_entries(g, "StridedSlice", g.upstream(), {})); }},
      {.name = "StridedSliceAssign", .shape = assign_rule, .kernel = assign_kernel},
      {.name = "ResourceStridedSliceAssign", .shape = assign_rule, .kernel = assign_kernel},
      {.name = "TensorStridedSliceUpdate", .shape = update_rule, .kernel = update_kernel, .gradient = update_gradient},
  };
}

}  // namespace runnel
