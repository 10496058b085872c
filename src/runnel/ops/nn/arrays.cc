#include "runnel/ops/nn/arrays.h"

#include "runnel/ops/array/moving.h"
#include "runnel/ops/math/elementwise.h"

namespace runnel {
namespace {

/// The bytes from the start of an array to its matrix for `step`.
int64_t step_offset(const Tensor& array, int64_t step) {
  if (array.rank() != 3) return 0;
  return step * array.shape()[1] * array.shape()[2] * static_cast<int64_t>(size_of(array.dtype()));
}

std::byte* at_step(Tensor& array, int64_t step) { return array.bytes().data() + step_offset(array, step); }

}  // namespace

Kernel widened_kernel(std::function<Tensors(const Tensors&, KernelContext&)> compute) {
  return [compute = std::move(compute)](KernelContext& c) {
    Tensors inputs;
    for (int i = 0; i < c.input_count(); ++i) {
      const Tensor& input = c.input(i);
      const bool is_narrow = (DType::float16 | DType::bfloat16).contains(input.dtype());
      inputs.push_back(is_narrow ? converted(input, DType::float32, input.shape(), c.pool()) : input);
    }
    const Tensors outputs = compute(inputs, c);
    for (int i = 0; i < c.output_count(); ++i) {
      const Tensor& output = outputs[i];
      const Tensor result = converted(output, c.output_dtype(i), output.shape(), c.pool());
      c.set_output(i, c.output_shape(i).is_known() ? result.reshaped(c.output_shape(i)) : result);
    }
  };
}

Tensor with_axis_moved(const Tensor& tensor, int from, int to, ThreadPool& pool) {
  if (from == to) return tensor;
  const Shape strides = dense_strides(tensor.shape());
  const auto moved = [&](const Shape& shape) { return with_axis(without_axis(shape, from), to, shape[from]); };
  Tensor result(tensor.dtype(), moved(tensor.shape()));
  run_primitive(Copy{tensor.dtype(), result.shape(), {.strides = moved(strides).dims()}}, {tensor.data()},
                {result.data()}, pool);
  return result;
}

Tensor as_matrix(const Tensor& tensor) {
  return tensor.reshaped({tensor.shape().slice(0, tensor.rank() - 1).size(), tensor.shape()[-1]});
}

Tensor joined(std::span<const Tensor> parts, Shape shape) {
  Tensor result(parts.front().dtype(), std::move(shape));
  std::byte* next = result.bytes().data();
  for (const Tensor& part : parts) {
    if (part.size() > 0) copy_elements(part.dtype(), part.data(), next, part.size());
    next += part.byte_size();
  }
  return result;
}

Expr MatrixMap::read(const Tensor& array, int64_t block) {
  const int64_t row_stride = array.rank() > 1 ? array.shape()[-1] : 0;
  map_.inputs.push_back({array.dtype(), {.offset = block * map_.shape[1], .strides = {row_stride, 1}}});
  inputs_.push_back(array);
  return Expr::input(static_cast<int>(inputs_.size()) - 1, array.dtype());
}

void MatrixMap::write(const Tensor& array, const Expr& value) {
  map_.outputs.push_back(value);
  outputs_.push_back(array);
}

void MatrixMap::write_blocks(const Tensor& array, std::span<const Expr> values) {
  const int64_t count = std::ssize(values);
  if (count == 1) return write(array, values[0]);
  const Tensor stacked(array.dtype(), concatenate({count}, map_.shape));
  for (int64_t i = 0; i < count; ++i) write(stacked.view(i * map_.shape.size(), map_.shape), values[i]);
  const Strided side_by_side{.strides = {map_.shape[1], count * map_.shape[1], 1}};
  blocks_.push_back({stacked, array, {array.dtype(), stacked.shape(), dense_layout(stacked.shape()), side_by_side}});
}

void MatrixMap::run(int64_t step) {
  if (!step_.run) step_ = prepare(map_, {.threads = pool_.threads()});
  SmallVector<const void*, 16> inputs;
  SmallVector<void*, 16> outputs;
  for (Tensor& array : inputs_) inputs.push_back(at_step(array, step));
  for (Tensor& array : outputs_) outputs.push_back(at_step(array, step));
  step_.run({.inputs = inputs, .outputs = outputs, .scratch = scratch_.reserve(step_.scratch_bytes), .pool = pool_});
  for (Blocks& blocks : blocks_) blocks.interleave(blocks.stacked.data(), at_step(blocks.target, step), pool_);
}

Tensor MatrixMap::run_once(const Expr& value, std::optional<Map::Reduction> reduction, Shape shape) const {
  MatrixMap once(map_.shape[0], map_.shape[1], pool_);
  once.map_.inputs = map_.inputs;
  once.map_.reduction = std::move(reduction);
  once.inputs_ = inputs_;
  const Tensor result(value.dtype(), std::move(shape));
  once.write(result, value);
  once.run();
  return result;
}

Tensor MatrixMap::evaluate(const Expr& value) const { return run_once(value, std::nullopt, map_.shape); }

Tensor MatrixMap::column_sums(const Expr& value) const {
  return run_once(value, Map::Reduction{ReduceOp::sum, {true, false}}, {map_.shape[1]});
}

MatrixProduct::MatrixProduct(Tensor left, const Factor& right, Tensor bias, Tensor result, ThreadPool& pool)
    : left_(std::move(left)),
      right_(right.matrix),
      result_(std::move(result)),
      pool_(pool),
      right_data_(right_.data()) {
  MatMul description{.dtype = left_.dtype(),
                     .m = left_.shape()[-2],
                     .n = right.columns(),
                     .k = right.rows(),
                     .transpose_b = right.is_transposed};
  if (bias.valid() && bias.dtype() == DType::float32) {
    description.epilogue.bias = true;
    bias_ = std::move(bias);
  } else if (bias.valid()) {
    MatrixMap& map = bias_addition_.emplace(description.m, description.n, pool);
    map.write(result_, map.read(result_) + map.read(bias));
  }
  const bool has_many_steps = left_.rank() == 3 && left_.shape()[0] > 1;
  step_ = prepare(description, {.threads = pool.threads(), .steady_weights = has_many_steps});
  if (!step_.packing) return;
  std::byte* packed = packed_.reserve(step_.packing->bytes);
  step_.packing->pack(right_data_, packed, pool);
  right_data_ = packed;
}

void MatrixProduct::run(int64_t step) {
  const void* const inputs[] = {at_step(left_, step), right_data_, bias_.data()};
  void* const outputs[] = {at_step(result_, step)};
  step_.run({.inputs = std::span(inputs, bias_.valid() ? 3 : 2),
             .outputs = outputs,
             .scratch = scratch_.reserve(step_.scratch_bytes),
             .pool = pool_});
  if (bias_addition_) bias_addition_->run(step);
}

Tensor product(const Tensor& left, const Factor& right, const Tensor& bias, ThreadPool& pool) {
  const Tensor result(left.dtype(), with_size(left.shape(), left.rank() - 1, right.columns()));
  MatrixProduct(as_matrix(left), right, bias, as_matrix(result), pool).run();
  return result;
}

Tensor outer_product_sum(const Tensor& a, const Tensor& b, ThreadPool& pool) {
  Tensor result(a.dtype(), {a.shape()[-1], b.shape()[-1]});
  const MatMul description{.dtype = a.dtype(),
                           .m = result.shape()[0],
                           .n = result.shape()[1],
                           .k = as_matrix(a).shape()[0],
                           .transpose_a = true};
  run_primitive(description, {a.data(), b.data()}, {result.data()}, pool);
  return result;
}

Tensor added(const Tensor& a, const Tensor& b, ThreadPool& pool) {
  MatrixMap map(a.shape(), pool);
  return map.evaluate(map.read(a) + map.read(b)).reshaped(a.shape());
}

Tensor column_sums(const Tensor& tensor, ThreadPool& pool) {
  MatrixMap map(tensor.shape(), pool);
  return map.column_sums(map.read(tensor));
}

}  // namespace runnel
