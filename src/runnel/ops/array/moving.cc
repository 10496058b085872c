#include "runnel/ops/array/moving.h"

#include <cstring>

#include "runnel/compute/strided_copy.h"
#include "runnel/ops/array/row_copier.h"

namespace runnel {
namespace {

bool is_contiguous(const Shape& shape, const Dims& strides) {
  int64_t dense = 1;
  for (int axis = shape.rank() - 1; axis >= 0; dense *= shape[axis--]) {
    if (shape[axis] != 1 && strides[axis] != dense) return false;
  }
  return true;
}

template <int64_t Bytes>
void gather_short_rows(const std::byte* from, std::span<const int64_t> rows, std::byte* to) {
  for (const int64_t row : rows) {
    std::memcpy(to, from + row * Bytes, Bytes);
    to += Bytes;
  }
}

/// The rows of a large table are far apart, so the hardware cannot guess the next one.
void gather_far_rows(DType dtype, const std::byte* from, int64_t row_size, std::span<const int64_t> rows,
                     std::byte* to) {
  constexpr size_t lookahead = 4;
  const auto row_bytes = static_cast<int64_t>(row_size * size_of(dtype));
  for (size_t i = 0; i < rows.size(); ++i, to += row_bytes) {
    if (i + lookahead < rows.size()) __builtin_prefetch(from + rows[i + lookahead] * row_bytes);
    if (is_plain(dtype)) {
      copy_row_bytes(from + rows[i] * row_bytes, to, row_bytes);
    } else {
      copy_elements(dtype, from + rows[i] * row_bytes, to, row_size);
    }
  }
}

void gather_from_table(DType dtype, const std::byte* from, int64_t row_size, std::span<const int64_t> rows,
                       std::byte* to) {
  const auto row_bytes = static_cast<int64_t>(row_size * size_of(dtype));
  switch (is_plain(dtype) ? row_bytes : 0) {
    case 1:
      return gather_short_rows<1>(from, rows, to);
    case 2:
      return gather_short_rows<2>(from, rows, to);
    case 4:
      return gather_short_rows<4>(from, rows, to);
    case 8:
      return gather_short_rows<8>(from, rows, to);
    case 16:
      return gather_short_rows<16>(from, rows, to);
    case 32:
      return gather_short_rows<32>(from, rows, to);
    case 64:
      return gather_short_rows<64>(from, rows, to);
    default:
      return gather_far_rows(dtype, from, row_size, rows, to);
  }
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
  if (to.size() == 0) return;
  const auto row_bytes = static_cast<int64_t>(layout.inner * size_of(from.dtype()));
  const int64_t count = std::ssize(rows);
  pool.for_ranges(layout.outer * count, 4 + row_bytes / 4, [&](int64_t first, int64_t last) {
    for (int64_t table = first / count; first < last; ++table) {
      const int64_t end = std::min(last, (table + 1) * count);
      gather_from_table(from.dtype(), from.bytes().data() + table * layout.length * row_bytes, layout.inner,
                        rows.subspan(first - table * count, end - first), to.bytes().data() + first * row_bytes);
      first = end;
    }
  });
}

}  // namespace runnel
