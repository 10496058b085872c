// Keeping the diagonals near the main one, in each matrix of a stack.

#include <algorithm>

#include "runnel/graph/call.h"
#include "runnel/graph/gradient_context.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/array/row_copier.h"

namespace runnel {
namespace {

void band_rule(ShapeContext& c) {
  c.with_rank(1, 0, "num_lower");
  c.with_rank(2, 0, "num_upper");
  c.set_output(0, c.with_min_rank(0, 2, "input"));
}

/// A negative count keeps every diagonal on its side.
int64_t diagonal_count(const Tensor& given, int64_t limit, std::string_view what) {
  const int64_t count = given.as_index();
  if (count > limit) throw InvalidArgument("{} is {}, but must be negative or at most {}", what, count, limit);
  return count < 0 ? limit : count;
}

void band_kernel(KernelContext& c) {
  const Tensor& input = c.input(0);
  const int64_t rows = input.shape()[-2];
  const int64_t columns = input.shape()[-1];
  const int64_t lower = diagonal_count(c.input(1), rows, "num_lower");
  const int64_t upper = diagonal_count(c.input(2), columns, "num_upper");
  Tensor& output = c.output(0);
  if (output.size() == 0) return;
  const Tensor zero = Tensor::zeros(output.dtype(), {});
  const RowCopier copy(input, output, 1);
  c.pool().for_ranges(output.size() / columns, 8 + columns / 2, [&](int64_t first, int64_t last) {
    Tensor part = output.view(first * columns, {last - first, columns});
    fill_with(part, zero, ThreadPool::serial());
    for (int64_t row = first, in_matrix = first % rows; row < last; ++row) {
      const int64_t begin = std::clamp<int64_t>(in_matrix - lower, 0, columns);
      const int64_t end = std::min(in_matrix + upper + 1, columns);
      copy.several(row * columns + begin, row * columns + begin, end - begin);
      if (++in_matrix == rows) in_matrix = 0;
    }
  });
}

void band_gradient(GradientContext& g) {
  g.set(0, apply_op("MatrixBandPart", {g.upstream(), g.input(1), g.input(2)}).outputs[0]);
}

}  // namespace

OpTable band_ops() {
  return {
      {.name = "MatrixBandPart", .shape = band_rule, .kernel = plain_kernel(band_kernel), .gradient = band_gradient},
      {.name = "BatchMatrixBandPart", .shape = band_rule, .kernel = plain_kernel(band_kernel)},
  };
}

}  // namespace runnel
