// Attention's heads are transposed in and out of a batch of products. With strides, the products need no copies.

#include <algorithm>
#include <numeric>

#include "runnel/compiler/fuse.h"
#include "runnel/compiler/rewriting.h"
#include "runnel/compute/product/matmul.h"

namespace runnel {
namespace {

/// The strides with which the shape `wanted` visits what `shape` visits with `strides`, in the same order.
std::optional<Dims> regroup(const Shape& shape, const Dims& strides, const Dims& wanted) {
  if (shape.size() != Shape(wanted).size()) return std::nullopt;
  Dims result(wanted.size());
  int axis = shape.rank();
  int64_t left = 1;  // Of the run of axes that is being dealt out.
  int64_t stride = 0;
  for (size_t i = wanted.size(); i-- > 0;) {
    while (left % wanted[i] != 0) {
      if (shape[--axis] == 1) continue;
      if (left == 1) stride = strides[axis];
      if (strides[axis] != stride * left) return std::nullopt;
      left *= shape[axis];
    }
    result[i] = stride;
    stride *= wanted[i];
    left /= wanted[i];
  }
  return result;
}

/// The strides of the batch's axes and then of the matrices' two, if those have consecutive elements in each row.
std::optional<Dims> as_matrices(const Shape& shape, const Dims& strides, const Shape& batch, int64_t rows,
                                int64_t columns) {
  std::optional<Dims> result = regroup(shape, strides, concatenate(batch, {rows, columns}).dims());
  const bool fits = result && result->back() == 1 && (*result)[batch.rank()] >= columns;
  return fits ? result : std::nullopt;
}

Dims batch_part(const Dims& strides) { return std::span(strides).first(strides.size() - 2); }

bool absorb_input(const Copy& copy, MatMul& product, size_t input) {
  const bool is_left = input == 0;
  auto [rows, columns] = is_left ? std::pair(product.m, product.k) : std::pair(product.k, product.n);
  if (is_left ? product.transpose_a : product.transpose_b) std::swap(rows, columns);
  Dims& batch_strides = is_left ? product.a_batch_strides : product.b_batch_strides;
  const Dims dense = dense_strides(product.batch);
  for (int axis = 0; axis < product.batch.rank(); ++axis) {
    if (product.batch[axis] > 1 && batch_strides[axis] != dense[axis] * rows * columns) return false;
  }
  const std::optional<Dims> strides = as_matrices(copy.shape, copy.from.strides, product.batch, rows, columns);
  if (!strides) return false;
  MatMul::Spacing& spacing = product.spacing.emplace(spacing_of(product));
  (is_left ? spacing.a_offset : spacing.b_offset) = copy.from.offset;
  (is_left ? spacing.a_row_stride : spacing.b_row_stride) = (*strides)[product.batch.rank()];
  batch_strides = batch_part(*strides);
  return true;
}

/// `copy` has to be a transposition of the whole result.
bool absorb_output(const Copy& copy, MatMul& product) {
  std::vector<int> source_order(copy.shape.rank());
  std::iota(source_order.begin(), source_order.end(), 0);
  std::ranges::stable_sort(source_order, std::greater(), [&](int axis) { return copy.from.strides[axis]; });
  const Dims dense = dense_strides(copy.shape);
  Dims dims;
  Strided from{copy.from.offset};
  Dims to;
  for (const int axis : source_order) {
    dims.push_back(copy.shape[axis]);
    from.strides.push_back(copy.from.strides[axis]);
    to.push_back(dense[axis]);
  }
  const std::optional<Dims> strides = as_matrices(dims, to, product.batch, product.m, product.n);
  if (!is_dense(from, dims) || !strides || product.epilogue.residual || product.epilogue.gate) return false;
  MatMul::Spacing& spacing = product.spacing.emplace(spacing_of(product));
  spacing.output_row_stride = (*strides)[product.batch.rank()];
  spacing.output_batch_strides = batch_part(*strides);
  return true;
}

MatMul* as_spaceable(Task& task) {
  MatMul* p = task.as<MatMul>();
  const bool is_real = p && (p->dtype == DType::float32 || p->dtype == DType::float64);
  return is_real && !task.is_steady && p->batch.rank() > 0 && p->batch.size() > 0 && std::min({p->m, p->n, p->k}) > 1
             ? p
             : nullptr;
}

/// A band's batch has its axes merged, and takes them back from a copy that needs them apart.
void split_batch_like(const Copy& copy, MatMul& product) {
  if (product.batch.rank() != 1 || product.spacing) return;
  Dims dims;
  for (int axis = 0; axis < copy.shape.rank() && Shape(dims).size() < product.batch[0]; ++axis)
    dims.push_back(copy.shape[axis]);
  if (dims.size() < 2 || Shape(dims).size() != product.batch[0]) return;
  for (Dims* strides : {&product.a_batch_strides, &product.b_batch_strides}) {
    *strides = *regroup(product.batch, *strides, dims);
  }
  product.batch = dims;
}

}  // namespace

void fuse_spacing(Trace& trace) {
  const std::vector<int> uses = trace.count_uses();
  std::vector<int> producers = find_producers(trace);
  for (Task& task : trace.tasks) {
    const auto producer_of = [&](size_t input) {
      const int position = producers[task.inputs[input]];
      Task* producer = position == no_task ? nullptr : &trace.tasks[position];
      return producer && !producer->is_steady && producer->fork == task.fork && producer->lane == task.lane ? producer
                                                                                                            : nullptr;
    };
    if (MatMul* product = as_spaceable(task)) {
      for (const size_t input : {0, 1}) {
        const Task* producer = producer_of(input);
        const Copy* copy = producer ? producer->as<Copy>() : nullptr;
        if (!copy || is_contiguous(*copy)) continue;
        split_batch_like(*copy, *product);
        if (!absorb_input(*copy, *product, input)) continue;
        task.inputs[input] = producer->inputs[0];
        task.absorb(*producer);
      }
    } else if (const Copy* copy = task.as<Copy>(); copy && uses[task.inputs[0]] == 1 && !is_contiguous(*copy)) {
      Task* producer = producer_of(0);
      MatMul* made_by = producer ? as_spaceable(*producer) : nullptr;
      if (!made_by || !absorb_output(*copy, *made_by)) continue;
      producer->absorb(task);
      producer->outputs = std::exchange(task.outputs, {});
      producers[producer->outputs[0]] = no_task;
    }
  }
}

}  // namespace runnel
