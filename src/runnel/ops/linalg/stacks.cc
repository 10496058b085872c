#include "runnel/ops/linalg/stacks.h"

#include <bit>

#include "runnel/compute/map/values.h"
#include "runnel/compute/product/block.h"
#include "runnel/ops/math/matrix_batch.h"

namespace runnel {
namespace {

using dense::BundleJob;

constexpr int64_t min_bundled_matrices = 4;

/// A bundle does more arithmetic than one matrix needs, and Jacobi's method several times as much. A tridiagonal system
/// does no more, so its bundle need only stay in the cache.
bool repays_bundling(BundleJob job, int64_t rows, int64_t columns, int64_t used_lanes) {
  constexpr int64_t cached_vectors = 8192;
  if (job == BundleJob::solve_tridiagonal)
    return std::min(rows, columns) <= used_lanes && rows * columns <= cached_vectors;
  const bool iterates = job == BundleJob::symmetric_eigenvalues || job == BundleJob::singular_values;
  return std::max(rows, columns) <= used_lanes * (iterates ? 1 : 2);
}

}  // namespace

StackShape::StackShape(const ShapeContext& c, int input, std::string_view what)
    : batch(batch_of(c.with_min_rank(input, 2, what))), rows(c.shape(input)[-2]), columns(c.shape(input)[-1]) {}

StackShape StackShape::square(const ShapeContext& c, int input, std::string_view what) {
  StackShape stack(c, input, what);
  if (!Shape{stack.rows}.compatible_with({stack.columns})) {
    throw InvalidArgument("{} must hold square matrices, but its shape is {}", what, c.shape(input));
  }
  stack.rows = stack.columns = std::max(stack.rows, stack.columns);
  return stack;
}

StackShape right_side(const ShapeContext& c, int input, const Shape& batch, int64_t rows, BatchAxes axes) {
  StackShape side(c, input, "rhs");
  if (!Shape{rows}.compatible_with({side.rows})) {
    throw InvalidArgument("rhs {} has {} rows, but must have the matrix's {}", c.shape(input), side.rows, rows);
  }
  if (axes == BatchAxes::equal && !batch.compatible_with(side.batch)) {
    throw InvalidArgument("the matrix has batch axes {} and rhs has {}. Broadcast them to one shape first", batch,
                          side.batch);
  }
  side.rows = std::max(rows, side.rows);
  side.batch = axes == BatchAxes::equal ? merge(batch, side.batch) : broadcast(batch, side.batch);
  return side;
}

void square_to_square(ShapeContext& c) { c.set_output(0, StackShape::square(c, 0).whole()); }

MatrixBatch::MatrixBatch(KernelContext& c, int inputs, int used_outputs) : context_(c) {
  int rank = 0;
  for (int i = 0; i < inputs; ++i) {
    const Tensor& x = c.input(i);
    inputs_.push_back({converted(x, map::computed_type(x.dtype()), x.shape(), c.pool()), x.shape()[-2], x.shape()[-1]});
    rank = std::max(rank, x.rank() - 2);
  }
  batch_ = c.output_shape(0).slice(0, rank);
  if (inputs > 1 && batch_of(c.input(0).shape()) != batch_of(c.input(1).shape())) {
    for (int i = 0; i < inputs; ++i) places_.emplace_back(batch_of(c.input(i).shape()), batch_);
  }
  for (int i = 0; i < used_outputs; ++i) {
    const Shape& shape = c.output_shape(i);
    const DType dtype = map::computed_type(c.output_dtype(i));
    outputs_.push_back({dtype == c.output_dtype(i) ? c.output(i) : Tensor(dtype, shape),
                        shape.rank() > rank + 1 ? shape[-2] : 1, shape.rank() > rank ? shape[-1] : 1});
  }
  for (int i = used_outputs; i < c.output_count(); ++i) c.set_output(i, Tensor::zeros(c.output_dtype(i), {}));
}

template <class T>
uint32_t MatrixBatch::solve_bundle(const BatchOptions& options, int64_t first, int64_t count) const {
  const dense::BundleKernels<T>& kernels = *dense::bundle_kernels<T>();
  const int64_t lanes = kernels.lanes;
  int64_t vectors = 0;
  for (const std::vector<Stack>* stacks : {&inputs_, &outputs_}) {
    for (const Stack& stack : *stacks) vectors += stack.rows * stack.columns;
  }
  T* memory = workspace<T>(Workspace::right, vectors * lanes);
  const auto take = [&](const Stack& stack) {
    return dense::MatrixBundle<T>{std::exchange(memory, memory + stack.rows * stack.columns * lanes), stack.rows,
                                  stack.columns};
  };
  dense::BundleProblem<T> problem{options.job, options.is_adjoint, count};
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const dense::MatrixBundle<T> bundle = problem.inputs[i] = take(inputs_[i]);
    dense::load_bundle<T>({inputs_[i].at<T>(first).data, count, bundle.size()}, lanes, bundle.data);
  }
  for (size_t i = 0; i < outputs_.size(); ++i) problem.outputs[i] = take(outputs_[i]);
  const uint32_t failed_lanes = kernels.solve(problem);
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const dense::MatrixBundle<T>& bundle = problem.outputs[i];
    dispatch<Join<Types<T>, Indices>>(outputs_[i].tensor.dtype(), [&]<class Result>() {
      const dense::Matrix<Result> results{outputs_[i].at<Result>(first).data, count, bundle.size()};
      if constexpr (std::is_same_v<Result, T>) {
        dense::store_bundle(bundle.data, lanes, results);
      } else {
        for_each_element(results, [&](Result& index, int64_t lane, int64_t at) {
          index = static_cast<Result>(bundle.data[at * lanes + lane]);
        });
      }
    });
  }
  return failed_lanes;
}

/// Gives false, having done nothing, unless the matrices are many and tiny.
template <class T>
bool MatrixBatch::run_bundles(const BatchOptions& options, int64_t cycles_each, FunctionRef<void(int64_t)> body) const {
  const dense::BundleKernels<T>* kernels = dense::bundle_kernels<T>();
  if (!kernels || options.job == BundleJob::none || dtype() != dtype_of<T> || !places_.empty()) return false;
  const int64_t lanes = kernels->lanes;
  const int64_t count = batch_.size();
  const auto is_tiny = [&](const Stack& stack) {
    return stack.tensor.size() > 0 && repays_bundling(options.job, stack.rows, stack.columns, std::min(count, lanes));
  };
  if (count < min_bundled_matrices || !std::ranges::all_of(inputs_, is_tiny)) return false;
  pool().for_ranges(ceil_div(count, lanes), 2 * cycles_each, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin * lanes; first < end * lanes; first += lanes) {
      uint32_t failed_lanes = solve_bundle<T>(options, first, std::min(lanes, count - first));
      for (; failed_lanes != 0; failed_lanes &= failed_lanes - 1) body(first + std::countr_zero(failed_lanes));
    }
  });
  return true;
}

void MatrixBatch::run(const BatchOptions& options, FunctionRef<void(int64_t)> body) {
  constexpr double setup_cycles = 300;
  constexpr double enough_cycles = 1e12;
  const double cycles_each = options.cycles > 0 ? options.cycles : factorization_cycles(context_);
  const auto cycles = static_cast<int64_t>(std::min(setup_cycles + cycles_each, enough_cycles));
  const bool has_results = std::ranges::any_of(outputs_, [](const Stack& output) { return output.tensor.size() > 0; });
  if (has_results && !run_bundles<float>(options, cycles, body) && !run_bundles<double>(options, cycles, body)) {
    pool().for_ranges(batch_.size(), cycles, [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) body(index);
    });
  }
  for (int i = 0; i < std::ssize(outputs_); ++i) {
    const Tensor& wide = outputs_[i].tensor;
    if (wide.dtype() == context_.output_dtype(i)) continue;
    context_.set_output(i, converted(wide, context_.output_dtype(i), wide.shape(), pool()));
  }
}

double factorization_cycles(const KernelContext& c) {
  const Shape& matrix = c.input(0).shape();
  const auto rows = static_cast<double>(matrix[-2]);
  const auto columns = static_cast<double>(matrix[-1]);
  const auto right_sides = static_cast<double>(c.input_count() > 1 ? c.input(1).shape()[-1] : 0);
  return rows * columns * (8 + (std::min(rows, columns) + right_sides) / 8);
}

OpTable with_retired_names(OpTable table, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    OpSpec spec = *std::ranges::find(table, name.substr(std::string_view("Batch").size()), &OpSpec::name);
    spec.name = name;
    spec.gradient = nullptr;
    table.push_back(std::move(spec));
  }
  return table;
}

}  // namespace runnel
