// The ops that batch the requests of a server. No run waits for others here: each is a batch of its own.

#include <algorithm>
#include <atomic>

#include "runnel/ops/array/moving.h"

namespace runnel {
namespace {

Shape with_unknown_rows(const Shape& shape) { return shape.has_rank() ? with_size(shape, 0, unknown) : shape; }

void batch_rule(ShapeContext& c) {
  const int count = c.input_count();
  Shape rows{unknown};
  for (int i = 0; i < count; ++i) {
    rows = merge(rows, {c.with_min_rank(i, 1, "a tensor to batch")[0]});
    c.set_output(i, with_unknown_rows(c.shape(i)));
  }
  c.set_output(count, {unknown, 3});
  c.set_output(count + 1, {});
}

int64_t next_request_id() {
  static std::atomic<int64_t> last = 0;
  return ++last;
}

Kernel batch_kernel(const Attrs& attrs) {
  const auto& sizes = attrs.get<std::vector<int64_t>>("allowed_batch_sizes");
  const int64_t limit = attrs.get<int64_t>("max_batch_size");
  if (!std::ranges::is_sorted(sizes) || (!sizes.empty() && sizes.back() != limit)) {
    throw InvalidArgument("allowed_batch_sizes {} must rise to the max_batch_size {}", AttrValue(sizes), limit);
  }
  return [sizes, limit](KernelContext& c) {
    const int64_t rows = c.input(0).shape()[0];
    if (rows > limit) throw InvalidArgument("{} rows are more than the max_batch_size {}", rows, limit);
    const int64_t padded = sizes.empty() || rows == 0 ? rows : *std::ranges::lower_bound(sizes, rows);
    Dims picks(padded, 0);  // The padding repeats the first row.
    for (int64_t row = 0; row < rows; ++row) picks[row] = row;
    for (int i = 0; i < c.input_count(); ++i) {
      const Tensor& input = c.input(i);
      Tensor& batch = c.allocate_output(i, with_size(input.shape(), 0, padded));
      gather_rows(input, AroundAxis(input.shape(), 0), picks, batch, c.pool());
    }
    const int64_t id = next_request_id();
    c.set_output(c.input_count(), Tensor::from_indices(DType::int64, Dims{id, 0, rows}, {1, 3}));
    c.set_output(c.input_count() + 1, scalar(id));
  };
}

/// The rule of an op whose input 1 is the batch's index, whose last is the id, and whose output is rows of `source`.
void unbatch_rule(ShapeContext& c, int source) {
  if (!c.shape(1).compatible_with({unknown, 3})) {
    throw InvalidArgument("batch_index must have three numbers for each request, but its shape is {}", c.shape(1));
  }
  c.with_rank(c.input_count() - 1, 0, "id");
  c.set_output(0, with_unknown_rows(c.with_min_rank(source, 1, "a batch")));
}

/// The first row of this run's request, and the one after its last.
std::pair<int64_t, int64_t> own_rows(const KernelContext& c) {
  const auto index = c.input(1).values<int64_t>();
  const int64_t id = c.input(c.input_count() - 1).as_index();
  if (index.size() != 3 || index[0] != id || index[1] < 0 || index[2] < index[1] || index[2] > c.input(0).shape()[0]) {
    throw InvalidArgument("batch_index {} is not one that Batch gave for id {} and a batch of shape {}", c.input(1), id,
                          c.input(0).shape());
  }
  return {index[1], index[2]};
}

void unbatch_kernel(KernelContext& c) {
  const auto [first, last] = own_rows(c);
  c.set_output(0, c.input(0).rows(first, last));
}

void unbatch_grad_kernel(KernelContext& c) {
  own_rows(c);
  c.set_output(0, c.input(2));
}

}  // namespace

OpTable batch_ops() {
  return {
      {.name = "Batch", .shape = batch_rule, .kernel = batch_kernel, .traits = {.impure = true}},
      {.name = "Unbatch", .shape = [](ShapeContext& c) { unbatch_rule(c, 0); }, .kernel = plain_kernel(unbatch_kernel)},
      {.name = "UnbatchGrad",
       .shape = [](ShapeContext& c) { unbatch_rule(c, 2); },
       .kernel = plain_kernel(unbatch_grad_kernel)},
  };
}

}  // namespace runnel
