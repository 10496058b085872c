#include <algorithm>

#include "runnel/compiler/fuse.h"
#include "runnel/compiler/rewriting.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

/// The value of a constant with one element, if a double holds it exactly.
std::optional<double> scalar_value(const Array& array) {
  using Exact = Types<float, double, int32_t, bool>;
  if (array.source != Array::Source::constant || array.constant.size() != 1 || !Exact::dtypes.contains(array.dtype)) {
    return std::nullopt;
  }
  double value = 0;
  dispatch<Exact>(array.dtype, [&]<class T>() { value = array.constant.item<T>(); });
  return value;
}

void inline_scalars(const Trace& trace, Task& task, Map& map) {
  std::vector<Expr> elements;
  std::vector<ArrayId> arrays;
  std::vector<Map::Input> inputs;
  for (size_t i = 0; i < task.inputs.size(); ++i) {
    const Array& array = trace.arrays[task.inputs[i]];
    if (const std::optional<double> value = scalar_value(array); value && array.dtype == map.inputs[i].dtype) {
      elements.push_back(Expr::constant(*value, array.dtype));
      continue;
    }
    elements.push_back(Expr::input(static_cast<int>(inputs.size()), map.inputs[i].dtype));
    arrays.push_back(task.inputs[i]);
    inputs.push_back(map.inputs[i]);
  }
  if (arrays.size() == task.inputs.size()) return;
  map.outputs = substitute(map.outputs, elements);
  map.inputs = std::move(inputs);
  task.inputs = std::move(arrays);
}

/// A transposition is left to the copy, which blocks it for the cache.
bool read_through(const Copy& copy, const Shape& shape, Strided& layout) {
  const int added = shape.rank() - copy.shape.rank();
  if (added < 0 || layout != broadcast_strides(copy.shape, shape)) return false;
  Strided through{copy.from.offset, Dims(shape.rank())};
  int64_t innermost = 0;
  for (int axis = 0; axis < copy.shape.rank(); ++axis) {
    if (copy.shape[axis] == 1) continue;
    if (copy.shape[axis] != shape[added + axis]) return false;
    innermost = through.strides[added + axis] = copy.from.strides[axis];
  }
  if (innermost != 0 && innermost != 1) return false;
  layout = std::move(through);
  return true;
}

/// Whether `copy` transposes each of a stack of dense `columns` by `rows` matrices.
bool transposes_matrices(const Copy& copy, int64_t rows, int64_t columns) {
  const int rank = copy.shape.rank();
  if (rank < 2 || copy.shape[-2] != rows || copy.shape[-1] != columns) return false;
  Dims dims = copy.shape.dims();
  Strided layout = copy.from;
  std::swap(dims[rank - 2], dims[rank - 1]);
  std::swap(layout.strides[rank - 2], layout.strides[rank - 1]);
  return is_dense(layout, dims);
}

bool absorb_transposition(const Copy& copy, MatMul& product, size_t input) {
  bool& transposed = input == 0 ? product.transpose_a : product.transpose_b;
  auto [rows, columns] = input == 0 ? std::pair(product.m, product.k) : std::pair(product.k, product.n);
  if (transposed) std::swap(rows, columns);
  if (!transposes_matrices(copy, rows, columns)) return false;
  transposed = !transposed;
  return true;
}

bool absorb_padding(const ZeroPad& pad, Conv& conv) {
  const int last = pad.input.rank() - 1;
  const int spatial_axes = last - 1;
  if (conv.pass == Conv::Pass::input_gradient || spatial_axes < 1 || spatial_axes > std::ssize(conv.window))
    return false;
  const auto is_kept = [&](int axis, int64_t size) {
    return pad.input[axis] == size && pad.before[axis] == 0 && pad.after[axis] == 0;
  };
  if (!is_kept(0, conv.batch) || !is_kept(last, conv.input_channels) || pad.input.size() == 0) return false;
  Window window = conv.window;
  for (int axis = 1; axis < last; ++axis) {
    WindowAxis& along = window[window.size() - (last - axis)];
    if (along.input != pad.before[axis] + pad.input[axis] + pad.after[axis]) return false;
    along.input = pad.input[axis];
    along.pad_before += pad.before[axis];
  }
  conv.window = window;
  return true;
}

/// Changes `task` to read what `producer` reads, in place of its input, if it can.
bool absorb(const Task& producer, Task& task, size_t input) {
  if (const Copy* copy = producer.as<Copy>()) {
    if (Map* map = task.as<Map>()) return read_through(*copy, map->shape, map->inputs[input].layout);
    if (MatMul* product = task.as<MatMul>()) return absorb_transposition(*copy, *product, input);
  }
  const ZeroPad* pad = producer.as<ZeroPad>();
  Conv* conv = task.as<Conv>();
  return pad && conv && input == 0 && absorb_padding(*pad, *conv);
}

}  // namespace

void fuse_inputs(Trace& trace, bool keeps_parts) {
  std::vector<const Task*> producers(trace.arrays.size());
  for (Task& task : trace.tasks) {
    if (task.is_steady) continue;
    for (size_t i = 0; i < task.inputs.size(); ++i) {
      const Task* producer = producers[task.inputs[i]];
      if (!producer || !absorb(*producer, task, i)) continue;
      task.inputs[i] = producer->inputs[0];
      task.absorb(*producer);
    }
    if (Map* map = task.as<Map>()) inline_scalars(trace, task, *map);
    if (const Copy* copy = task.as<Copy>(); copy && keeps_parts && is_contiguous(*copy)) continue;
    for (const ArrayId output : task.outputs) producers[output] = &task;
  }
}

}  // namespace runnel
