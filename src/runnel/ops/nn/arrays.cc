#include "runnel/ops/nn/arrays.h"

#include "runnel/ops/array/moving.h"
#include "runnel/ops/math/elementwise.h"
#include "runnel/ops/nn/stage_recorder.h"

namespace runnel {
namespace {

/// The bytes from the start of an array to its matrix for `step`.
int64_t step_offset(const Tensor& array, int64_t step) {
  if (array.rank() != 3) return 0;
  return step * array.shape()[1] * array.shape()[2] * static_cast<int64_t>(size_of(array.dtype()));
}

std::byte* at_step(Tensor& array, int64_t step) { return array.bytes().data() + step_offset(array, step); }

/// The first `size` elements from there on.
Tensor view_at_step(const Tensor& array, int64_t step, int64_t size) {
  return array.view(step_offset(array, step) / static_cast<int64_t>(size_of(array.dtype())), {size});
}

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
  const Copy move{tensor.dtype(), result.shape(), {.strides = moved(strides).dims()}};
  if (StageRecorder* recorder = StageRecorder::current()) {
    recorder->run(move, {&tensor, 1}, {&result, 1});
  } else {
    run_primitive(move, {tensor.data()}, {result.data()}, pool);
  }
  return result;
}

Tensor as_matrix(const Tensor& tensor) {
  return tensor.reshaped({tensor.shape().slice(0, tensor.rank() - 1).size(), tensor.shape()[-1]});
}

Tensor joined(std::span<const Tensor> parts, Shape shape) {
  Tensor result(parts.front().dtype(), std::move(shape));
  StageRecorder* const recorder = StageRecorder::current();
  int64_t done = 0;
  for (const Tensor& part : parts) {
    if (recorder) {
      recorder->copy(part, result.view(done, {part.size()}));
    } else if (part.size() > 0) {
      copy_elements(part.dtype(), part.data(), &result.bytes()[done * size_of(part.dtype())], part.size());
    }
    done += part.size();
  }
  return result;
}

void copy_into(const Tensor& from, Tensor to) {
  if (StageRecorder* recorder = StageRecorder::current()) return recorder->copy(from, to);
  std::ranges::copy(from.bytes(), to.bytes().begin());
}

Tensor copied(const Tensor& tensor) { return joined({&tensor, 1}, tensor.shape()); }

Tensor zeros_of(DType dtype, const Shape& shape) {
  Tensor zeros = Tensor::zeros(dtype, shape);
  if (StageRecorder* recorder = StageRecorder::current(); recorder && zeros.size() > 0) {
    recorder->run(Map{.shape = shape, .outputs = {Expr::constant(0, dtype)}}, {}, {&zeros, 1});
  }
  return zeros;
}

void replace_rows(Tensor target, const Tensor& source, const Tensor& is_kept) {
  if (target.size() == 0) return;
  const Shape rows{is_kept.size(), target.size() / is_kept.size()};
  if (StageRecorder* recorder = StageRecorder::current()) {
    const Map::Input dense{target.dtype(), dense_layout(rows)};
    const Expr other = source.valid() ? Expr::input(2, dense.dtype) : Expr::constant(0, dense.dtype);
    const Expr chosen = select(Expr::input(0, DType::boolean), Expr::input(1, dense.dtype), other);
    return recorder->run(Map{rows, {{DType::boolean, {0, {1, 0}}}, dense, dense}, {chosen}},
                         Tensors{is_kept, target, source}, {&target, 1});
  }
  const size_t bytes = rows[1] * size_of(target.dtype());
  for (int64_t row = 0; row < rows[0]; ++row) {
    if (is_kept.values<bool>()[row]) continue;
    if (source.valid()) {
      std::copy_n(&source.bytes()[row * bytes], bytes, &target.bytes()[row * bytes]);
    } else {
      std::fill_n(&target.bytes()[row * bytes], bytes, std::byte{0});
    }
  }
}

Tensor computed_on_host(const Tensor& input, const TensorSpec& result, std::function<Tensor(const Tensor&)> compute) {
  StageRecorder* recorder = StageRecorder::current();
  if (!recorder) return compute(input);
  Tensor stand_in(result.dtype, result.shape);
  recorder->run_on_host([compute = std::move(compute)](KernelContext& c) { c.set_output(0, compute(c.input(0))); },
                        input, stand_in);
  return stand_in;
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

void MatrixMap::record(int64_t step) const {
  const auto [rows, columns] = std::pair(map_.shape[0], map_.shape[1]);
  Tensors inputs;
  Tensors outputs;
  for (const Tensor& array : inputs_)
    inputs.push_back(view_at_step(array, step, (array.rank() > 1 ? rows : 1) * array.shape()[-1]));
  for (const Tensor& array : outputs_)
    outputs.push_back(map_.reduction ? array : view_at_step(array, step, rows * columns));
  StageRecorder& recorder = *StageRecorder::current();
  recorder.run(map_, inputs, outputs);
  for (const Blocks& blocks : blocks_) {
    const int64_t count = blocks.stacked.shape()[0];
    Tensors parts;
    for (int64_t i = 0; i < count; ++i) parts.push_back(blocks.stacked.rows(i, i + 1));
    recorder.run(Concat{blocks.target.dtype(), rows, Dims(count, columns)}, parts,
                 Tensors{view_at_step(blocks.target, step, blocks.stacked.size())});
  }
}

void MatrixMap::run(int64_t step) {
  if (StageRecorder::current()) return record(step);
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
      description_{.dtype = left_.dtype(),
                   .m = left_.shape()[-2],
                   .n = right.columns(),
                   .k = right.rows(),
                   .transpose_b = right.is_transposed},
      pool_(pool),
      right_data_(right_.data()) {
  // The compiler makes its own epilogues.
  const bool is_recorded = StageRecorder::current() != nullptr;
  if (bias.valid() && bias.dtype() == DType::float32 && !is_recorded) {
    description_.epilogue.bias = true;
    bias_ = std::move(bias);
  } else if (bias.valid()) {
    MatrixMap& map = bias_addition_.emplace(description_.m, description_.n, pool);
    map.write(result_, map.read(result_) + map.read(bias));
  }
  if (is_recorded) return;
  const bool has_many_steps = left_.rank() == 3 && left_.shape()[0] > 1;
  step_ = prepare(description_, {.threads = pool.threads(), .steady_weights = has_many_steps});
  if (!step_.packing) return;
  std::byte* packed = packed_.reserve(step_.packing->bytes);
  step_.packing->pack(right_data_, packed, pool);
  right_data_ = packed;
}

void MatrixProduct::run(int64_t step) {
  if (StageRecorder* recorder = StageRecorder::current()) {
    const Shape sums{description_.m, description_.n};
    recorder->run(description_, Tensors{view_at_step(left_, step, description_.m * description_.k), right_},
                  Tensors{view_at_step(result_, step, sums.size()).reshaped(sums)});
  } else {
    const void* const inputs[] = {at_step(left_, step), right_data_, bias_.data()};
    void* const outputs[] = {at_step(result_, step)};
    step_.run({.inputs = std::span(inputs, bias_.valid() ? 3 : 2),
               .outputs = outputs,
               .scratch = scratch_.reserve(step_.scratch_bytes),
               .pool = pool_});
  }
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
  if (StageRecorder* recorder = StageRecorder::current()) {
    recorder->run(description, Tensors{a, b}, {&result, 1});
  } else {
    run_primitive(description, {a.data(), b.data()}, {result.data()}, pool);
  }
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
