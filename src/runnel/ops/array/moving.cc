#include "runnel/ops/array/moving.h"

#include "runnel/compute/strided_copy.h"
#include "runnel/ops/array/picking.h"

namespace runnel {
namespace {

bool is_contiguous(const Shape& shape, const Dims& strides) {
  int64_t dense = 1;
  for (int axis = shape.rank() - 1; axis >= 0; dense *= shape[axis--]) {
    if (shape[axis] != 1 && strides[axis] != dense) return false;
  }
  return true;
}

}  // namespace

AroundAxis::AroundAxis(const Shape& shape, int axis) : length(shape[axis]) {
  for (int i = 0; i < axis; ++i) outer *= shape[i];
  for (int i = axis + 1; i < shape.rank(); ++i) inner *= shape[i];
}

Shape with_size(const Shape& shape, int axis, int64_t size) {
  Dims dims = shape.dims();
  dims[axis] = size;
  return dims;
}

Shape with_axis(const Shape& shape, int axis, int64_t size) {
  Dims dims = shape.dims();
  dims.insert(axis, size);
  return dims;
}

Shape without_axis(const Shape& shape, int axis) {
  Dims dims = shape.dims();
  dims.erase(axis);
  return dims;
}

int64_t add_sizes(int64_t a, int64_t b) {
  if (a == unknown || b == unknown) return unknown;
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) throw InvalidArgument("the size {} + {} does not fit in 63 bits", a, b);
  return sum;
}

int64_t multiply_sizes(int64_t a, int64_t b) { return Shape{a, b}.size(); }

void check_loose_scalar(const ShapeContext& c, int input, std::string_view what) {
  if (!c.running() || c.shape(input).rank() != 1 || c.shape(input)[0] != 1) c.with_rank(input, 0, what);
}

Shape loose_shape_value(const ShapeContext& c, int input) {
  if (c.running() && c.shape(input).is_scalar()) return {c.index(input).value_or(unknown)};
  c.with_rank(input, 1, "a shape");
  return c.shape_value(input);
}

Shape shape_with_rank_of(const ShapeContext& c, int per_axis_input, std::string_view what) {
  const int64_t count = c.shape(per_axis_input)[0];
  const Shape& input = c.shape(0);
  if (!input.has_rank()) return Shape::of_rank(count);
  if (count != unknown && count != input.rank()) {
    throw InvalidArgument("{} has {} entries, but needs one for each axis of shape {}", what, count, input);
  }
  return input;
}

void set_output_to_part(KernelContext& c, int output, const Tensor& input, const Shape& shape, const Strided& part) {
  if (shape.size() > 0 && is_contiguous(shape, part.strides)) {
    c.set_output(output, input.view(part.offset, c.output_shape(output)));
  } else {
    StridedCopy(input.dtype(), shape, part, dense_layout(shape))(input.data(), c.output(output).data(), c.pool());
  }
}

void fill_with(Tensor& tensor, const Tensor& value, ThreadPool& pool) {
  StridedCopy(tensor.dtype(), {tensor.size()}, {.strides = {0}}, {.strides = {1}})(value.data(), tensor.data(), pool);
}

void gather_rows(const Tensor& from, const AroundAxis& layout, std::span<const int64_t> rows, Tensor& to,
                 ThreadPool& pool) {
  gather_rows_in_batches(from, layout, Tensor::wrap(rows, {std::ssize(rows)}), 1, to, pool);
}

}  // namespace runnel
