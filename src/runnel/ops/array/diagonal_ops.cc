// Reading and writing the diagonals of each matrix in a stack.

#include <algorithm>
#include <string>

#include "runnel/api/core.h"
#include "runnel/compute/strided_copy.h"
#include "runnel/graph/gradient_context.h"
#include "runnel/graph/sources.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/array/scatter.h"

namespace runnel {
namespace {

/// The diagonals from `lower` to `upper`, where 0 is the main one and those above it are positive. Packed, they are the
/// rows of a matrix, the uppermost first, or a vector if there is only one.
struct Band {
  int64_t lower = 0;
  int64_t upper = 0;

  int64_t count() const { return upper - lower + 1; }
  int packed_axes() const { return count() > 1 ? 2 : 1; }
  int64_t longest(int64_t rows, int64_t columns) const {
    if (rows == unknown || columns == unknown) return unknown;
    return std::min(rows + std::min<int64_t>(upper, 0), columns - std::max<int64_t>(lower, 0));
  }
};

Band band_from(const Tensor& k) {
  if (k.rank() > 1 || k.size() < 1 || k.size() > 2) {
    throw InvalidArgument("k must be one diagonal, or the lowest and the highest, but its shape is {}", k.shape());
  }
  const auto ends = k.values<int32_t>();
  if (ends.front() > ends.back()) {
    throw InvalidArgument("k is [{}, {}], but the lower diagonal must come first", ends.front(), ends.back());
  }
  return {ends.front(), ends.back()};
}

/// The first versions of the ops have no input `k`, and mean the main diagonal.
std::optional<Band> band_of(const ShapeContext& c, int k) {
  if (c.input_count() <= k) return Band();
  const Tensor* value = c.value(k);
  return value ? std::optional(band_from(*value)) : std::nullopt;
}

Band band_of(const KernelContext& c, int k) { return c.input_count() > k ? band_from(c.input(k)) : Band(); }

std::string alignment_of(const Attrs& attrs) { return attrs.get_or<std::string>("align", "LEFT_LEFT"); }

/// Which end of its packed row a short diagonal lies against.
struct Alignment {
  bool left_above = true;
  bool left_below = true;
};

template <void (*Run)(KernelContext&, Alignment)>
Kernel aligned_kernel(const Attrs& attrs) {
  const std::string name = alignment_of(attrs);
  const Alignment alignment{.left_above = name.starts_with("LEFT"), .left_below = name.ends_with("LEFT")};
  return [alignment](KernelContext& c) { Run(c, alignment); };
}

/// The shape that a band of these matrices packs into.
Shape packed_shape(const Shape& matrices, Band band) {
  if (!matrices.has_rank()) return matrices;
  const int64_t rows = matrices[-2];
  const int64_t columns = matrices[-1];
  for (const int64_t diagonal : {band.lower, band.upper}) {
    if (diagonal != 0 && rows != unknown && columns != unknown && (diagonal <= -rows || diagonal >= columns)) {
      throw InvalidArgument("matrices of {} by {} have no diagonal {}", rows, columns, diagonal);
    }
  }
  Dims dims = matrices.slice(0, matrices.rank() - 2).dims();
  if (band.count() > 1) dims.push_back(band.count());
  dims.push_back(band.longest(rows, columns));
  return dims;
}

/// The axes of `packed` that number its matrices.
Shape batch_of(const Shape& packed, Band band) {
  if (!packed.has_rank()) return packed;
  if (packed.rank() < band.packed_axes() || (band.count() > 1 && packed[-2] != unknown && packed[-2] != band.count())) {
    throw InvalidArgument("shape {} does not hold the {} diagonals from {} to {}", packed, band.count(), band.lower,
                          band.upper);
  }
  return packed.slice(0, packed.rank() - band.packed_axes());
}

enum class Direction : uint8_t { pack, unpack };

/// Copies a band between matrices and its packed form. What it does not write becomes `background`, if that is valid.
void copy_band(Direction direction, const Tensor& from, const Tensor& to, Band band, Alignment alignment,
               const Tensor& background, ThreadPool& pool) {
  if (to.size() == 0) return;
  const bool packs = direction == Direction::pack;
  const Shape& matrices = packs ? from.shape() : to.shape();
  const int64_t rows = matrices[-2];
  const int64_t columns = matrices[-1];
  const int64_t batch = matrices.slice(0, matrices.rank() - 2).size();
  const int64_t longest = band.longest(rows, columns);
  const int64_t from_size = from.size() / batch;
  const int64_t to_size = to.size() / batch;
  // A few matrices at a time, so that they stay in the cache from one diagonal to the next.
  pool.for_ranges(batch, to_size / 4 + 2 * band.count() * longest, [&](int64_t first, int64_t last) {
    const Tensor source = from.view(first * from_size, {last - first, from_size});
    Tensor target = to.view(first * to_size, {last - first, to_size});
    if (background.valid()) fill_with(target, background, pool);
    for (int64_t diagonal = std::min(band.upper, columns - 1); diagonal >= std::max(band.lower, 1 - rows); --diagonal) {
      const int64_t length = Band{diagonal, diagonal}.longest(rows, columns);
      const int64_t gap = (diagonal > 0 ? alignment.left_above : alignment.left_below) ? 0 : longest - length;
      const Strided spread{diagonal < 0 ? -diagonal * columns : diagonal, {rows * columns, columns + 1}};
      const Strided packed{(band.upper - diagonal) * longest + gap, {band.count() * longest, 1}};
      const StridedCopy copy(to.dtype(), {last - first, length}, packs ? spread : packed, packs ? packed : spread);
      copy(source.data(), target.data(), pool);
    }
  });
}

/// The last input if there are several, and otherwise zero.
Tensor padding_value(const KernelContext& c) {
  return c.input_count() > 1 ? c.input(c.input_count() - 1) : Tensor::zeros(c.output_dtype(0), {});
}

void diag_part_rule(ShapeContext& c) {
  const Shape& input = c.with_min_rank(0, 2, "input");
  if (c.input_count() > 1) c.with_rank(2, 0, "padding_value");
  if (const std::optional<Band> band = band_of(c, 1)) c.set_output(0, packed_shape(input, *band));
}

void diag_part_kernel(KernelContext& c, Alignment alignment) {
  const Band band = band_of(c, 1);
  const Tensor background = band.count() > 1 ? padding_value(c) : Tensor();
  copy_band(Direction::pack, c.input(0), c.output(0), band, alignment, background, c.pool());
}

/// A side given as -1 is as short as it can be, and if both are the matrices are square.
Shape matrix_holding(Band band, int64_t longest, int64_t rows, int64_t columns) {
  if (longest == unknown) return {rows, columns};
  const int64_t least_rows = add_sizes(longest, std::max<int64_t>(-band.upper, 0));
  const int64_t least_columns = add_sizes(longest, std::max<int64_t>(band.lower, 0));
  if (rows == unknown && columns == unknown) rows = columns = std::max(least_rows, least_columns);
  if (rows == unknown) rows = least_rows;
  if (columns == unknown) columns = least_columns;
  if (rows < least_rows || columns < least_columns || (rows > least_rows && columns > least_columns)) {
    throw InvalidArgument(
        "diagonals {} to {}, the longest of {} elements, fit matrices of {} by {}, not {} by {}. "
        "At most one side may be longer",
        band.lower, band.upper, longest, least_rows, least_columns, rows, columns);
  }
  return {rows, columns};
}

void diag_rule(ShapeContext& c) {
  const Shape& packed = c.with_min_rank(0, 1, "diagonal");
  std::optional<int64_t> rows = unknown;
  std::optional<int64_t> columns = unknown;
  if (c.input_count() > 1) {
    c.with_rank(2, 0, "num_rows");
    c.with_rank(3, 0, "num_cols");
    c.with_rank(4, 0, "padding_value");
    rows = c.index(2);
    columns = c.index(3);
  }
  const std::optional<Band> band = band_of(c, 1);
  if (!band) return;
  const int64_t longest = rows && columns ? packed[-1] : unknown;
  const Shape matrix = matrix_holding(*band, longest, rows.value_or(unknown), columns.value_or(unknown));
  c.set_output(0, concatenate(batch_of(packed, *band), matrix));
}

void diag_kernel(KernelContext& c, Alignment alignment) {
  copy_band(Direction::unpack, c.input(0), c.output(0), band_of(c, 1), alignment, padding_value(c), c.pool());
}

void set_diag_rule(ShapeContext& c) {
  Shape matrices = c.with_min_rank(0, 2, "input");
  const Shape& packed = c.with_min_rank(1, 1, "diagonal");
  if (const std::optional<Band> band = band_of(c, 2)) {
    if (const Shape expected = packed_shape(matrices, *band); !packed.compatible_with(expected)) {
      throw InvalidArgument("diagonal has shape {}, but diagonals {} to {} of shape {} need {}", packed, band->lower,
                            band->upper, matrices, expected);
    }
    matrices = merge(matrices, concatenate(batch_of(packed, *band), Shape::of_rank(2)));
  } else if (c.running()) {
    return;
  }
  c.set_output(0, std::move(matrices));
}

void set_diag_kernel(KernelContext& c, Alignment alignment) {
  copy_band(Direction::unpack, c.input(1), output_from_input(c), band_of(c, 2), alignment, Tensor(), c.pool());
}

/// Applies the last version of an op to `inputs`, with the alignment of the op that is being differentiated.
AnyOperand apply_aligned(const GradientContext& g, std::string_view name, std::initializer_list<AnyOperand> inputs) {
  return apply_op(name, inputs, {{"align", alignment_of(g.attrs())}}).outputs[0];
}

AnyOperand band_operand(const GradientContext& g, int k) {
  return g.input_count() > k ? g.input(k) : constant(g.input(0).scope(), 0);
}

AnyOperand upstream_band(GradientContext& g, int k) {
  const AnyOperand zero = constant(g.upstream().scope(), Tensor::zeros(g.upstream().dtype(), {}));
  return apply_aligned(g, "MatrixDiagPartV3", {g.upstream(), band_operand(g, k), zero});
}

// As in TensorFlow, none flows to a padding value.
void diag_gradient(GradientContext& g) { g.set(0, upstream_band(g, 1)); }

void diag_part_gradient(GradientContext& g) {
  g.set(0, apply_aligned(g, "MatrixSetDiagV3", {zeros_like(g.input(0)), g.upstream(), band_operand(g, 1)}));
}

void set_diag_gradient(GradientContext& g) {
  if (g.needs(1)) g.set(1, upstream_band(g, 2));
  if (!g.needs(0)) return;
  g.set(0, apply_aligned(g, "MatrixSetDiagV3", {g.upstream(), zeros_like(g.input(1)), band_operand(g, 2)}));
}

// Diag and DiagPart see each half of a tensor's axes as one side of a square matrix.

void tensor_diag_rule(ShapeContext& c) {
  const Shape& half = c.with_min_rank(0, 1, "diagonal");
  c.set_output(0, concatenate(half, half));
}

void tensor_diag_kernel(KernelContext& c) {
  const int64_t side = c.input(0).size();
  copy_band(Direction::unpack, c.input(0), c.output(0).reshaped({side, side}), {}, {}, padding_value(c), c.pool());
}

void tensor_diag_part_rule(ShapeContext& c) {
  const Shape& input = c.with_min_rank(0, 2, "input");
  if (!input.has_rank()) return;
  const Shape first = input.slice(0, input.rank() / 2);
  const Shape second = input.slice(input.rank() / 2, input.rank());
  if (!first.compatible_with(second)) throw InvalidArgument("the two halves of shape {} must be the same", input);
  c.set_output(0, merge(first, second));
}

std::optional<Work> tensor_diag_part_work(const ShapeContext& c) {
  const int64_t side = c.output(0).size();
  return Work{.primitive = Copy{c.dtype(0), {side}, {.strides = {side + 1}}}, .inputs = {0}};
}

}  // namespace

OpTable diagonal_ops() {
  OpTable table{
      {.name = "Diag",
       .shape = tensor_diag_rule,
       .kernel = plain_kernel(tensor_diag_kernel),
       .gradient = [](GradientContext& g) { g.set(0, apply_op("DiagPart", {g.upstream()}).outputs[0]); }},
      {.name = "DiagPart",
       .shape = tensor_diag_part_rule,
       .work = tensor_diag_part_work,
       .gradient = [](GradientContext& g) { g.set(0, apply_op("Diag", {g.upstream()}).outputs[0]); }},
  };
  const auto add_versions = [&](std::initializer_list<std::string_view> names, std::string_view retired, OpSpec spec) {
    for (const std::string_view name : names) {
      spec.name = name;
      table.push_back(spec);
    }
    table.push_back({.name = retired, .shape = spec.shape, .kernel = spec.kernel});
  };
  add_versions({"MatrixDiag", "MatrixDiagV2", "MatrixDiagV3"}, "BatchMatrixDiag",
               {.shape = diag_rule, .kernel = aligned_kernel<diag_kernel>, .gradient = diag_gradient});
  add_versions({"MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3"}, "BatchMatrixDiagPart",
               {.shape = diag_part_rule, .kernel = aligned_kernel<diag_part_kernel>, .gradient = diag_part_gradient});
  add_versions({"MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3"}, "BatchMatrixSetDiag",
               {.shape = set_diag_rule, .kernel = aligned_kernel<set_diag_kernel>, .gradient = set_diag_gradient});
  return table;
}

}  // namespace runnel
