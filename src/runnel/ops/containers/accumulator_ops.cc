// Conditional accumulators, which add up the gradients of several workers and drop those that are stale.

#include <algorithm>
#include <mutex>

#include "runnel/compute/expr_math.h"
#include "runnel/compute/step.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/array/row_copier.h"
#include "runnel/ops/containers/named_object.h"
#include "runnel/ops/math/add_tensors.h"

namespace runnel {
namespace {

constexpr std::string_view accumulator_kind = "accumulator";

/// Hold `mutex` for each use.
struct Accumulator final : Object {
  struct Options {
    TensorSpec gradient;
    bool is_sparse;
    bool averages;
  };

  explicit Accumulator(Options options) : options(std::move(options)) {}
  std::string kind() const override { return std::string(accumulator_kind); }

  void check_holds(DType dtype, bool is_sparse) const {
    if (dtype != options.gradient.dtype || is_sparse != options.is_sparse) {
      throw InvalidArgument("the accumulator holds {} gradients of {}, not {} ones of {}",
                            options.is_sparse ? "sparse" : "dense", options.gradient.dtype,
                            is_sparse ? "sparse" : "dense", dtype);
    }
  }

  const Options options;
  std::mutex mutex;
  int64_t global_step = 0;
  int64_t count = 0;
  /// Invalid while `count` is zero.
  Tensor sum;
  /// For each row of a sparse sum: its index, and the number of gradients that had it.
  std::vector<int64_t> indices;
  std::vector<int64_t> row_counts;
};

Kernel accumulator_kernel(const Attrs& attrs, bool is_sparse, bool handle_is_ref) {
  const Accumulator::Options options{{attrs.get<DType>("dtype"), attrs.get<Shape>("shape")},
                                     is_sparse,
                                     attrs.get<std::string>("reduction_type") == "MEAN"};
  return [options, name = ObjectName(accumulator_kind, attrs, handle_is_ref)](KernelContext& c) {
    const auto make = [&] { return std::make_shared<Accumulator>(options); };
    name.give_handle(c, make, [&](const Object& found) {
      static_cast<const Accumulator&>(found).check_holds(options.gradient.dtype, options.is_sparse);
    });
  };
}

/// Every op that applies a gradient has its step as input 1.
bool is_stale(const Accumulator& accumulator, const KernelContext& c) {
  return c.input(1).as_index() < accumulator.global_step;
}

void count_gradient(Accumulator& accumulator, const KernelContext& c) {
  ++accumulator.count;
  c.resources().notify();
}

void apply_dense(Accumulator& accumulator, const Attrs&, KernelContext& c) {
  const Tensor& gradient = c.input(2);
  accumulator.check_holds(gradient.dtype(), false);
  if (is_stale(accumulator, c)) return;
  const Shape& expected = accumulator.count > 0 ? accumulator.sum.shape() : accumulator.options.gradient.shape;
  if (!expected.compatible_with(gradient.shape())) {
    throw InvalidArgument("the gradient has shape {}, but the accumulator takes {}", gradient.shape(), expected);
  }
  accumulator.sum = add_tensors(accumulator.sum, gradient, c.pool()).retained();
  count_gradient(accumulator, c);
}

/// Whether the first axes of `shape` suit `declared`. A sparse accumulator's shape may leave out the last axes.
bool starts_like(const Shape& shape, const Shape& declared) {
  if (!declared.has_rank()) return true;
  return shape.rank() >= declared.rank() && shape.slice(0, declared.rank()).compatible_with(declared);
}

void check_sparse(const Accumulator& accumulator, std::span<const int64_t> indices, const Tensor& values) {
  const Shape& declared = accumulator.options.gradient.shape;
  if (const int64_t rows = declared.rank() > 0 ? declared[0] : unknown; rows != unknown && !indices.empty()) {
    const int64_t highest = std::ranges::max(indices);
    if (highest >= rows) throw InvalidArgument("index {} is out of range for shape {}", highest, declared);
  }
  const Shape given = with_size(values.shape(), 0, unknown);
  const Shape& expected = accumulator.count > 0 ? accumulator.sum.shape() : declared;
  if (accumulator.count > 0 ? !given.compatible_with(expected) : !starts_like(given, expected)) {
    throw InvalidArgument("the rows of values {} do not suit those of the accumulator's {}", values.shape(), expected);
  }
}

/// `rows` rows of zeros, but for those of `from`, each at its place.
Tensor spread(const Tensor& from, const std::vector<int64_t>& places, int64_t rows) {
  if (std::ssize(places) == rows) return from;
  Tensor result = Tensor::zeros(from.dtype(), with_size(from.shape(), 0, rows));
  const RowCopier copy(from, result, result.size() / rows);
  for (int64_t row = 0; row < std::ssize(places); ++row) copy(row, places[row]);
  return result;
}

/// Rows are matched as in a merge, so an index comes out once only if each gradient's indices rise.
void merge_rows(Accumulator& accumulator, std::span<const int64_t> added, const Tensor& values, ThreadPool& pool) {
  const std::vector<int64_t>& held = accumulator.indices;
  std::vector<int64_t> indices;
  std::vector<int64_t> counts;
  std::vector<int64_t> held_places;
  std::vector<int64_t> added_places;
  while (held_places.size() < held.size() || added_places.size() < added.size()) {
    const size_t h = held_places.size();
    const size_t a = added_places.size();
    const bool has_held = h < held.size() && (a == added.size() || held[h] <= added[a]);
    const bool has_added = a < added.size() && (h == held.size() || added[a] <= held[h]);
    if (has_held) held_places.push_back(std::ssize(indices));
    if (has_added) added_places.push_back(std::ssize(indices));
    indices.push_back(has_held ? held[h] : added[a]);
    counts.push_back((has_held ? accumulator.row_counts[h] : 0) + (has_added ? 1 : 0));
  }
  const int64_t rows = std::ssize(indices);
  const Tensor earlier = accumulator.count > 0 ? spread(accumulator.sum, held_places, rows) : Tensor();
  accumulator.sum = add_tensors(earlier, spread(values, added_places, rows), pool).retained();
  accumulator.indices = std::move(indices);
  accumulator.row_counts = std::move(counts);
}

void apply_sparse(Accumulator& accumulator, const Attrs& attrs, KernelContext& c) {
  const Tensor& values = c.input(3);
  accumulator.check_holds(values.dtype(), true);
  if (is_stale(accumulator, c)) return;
  if (const Shape& declared = accumulator.options.gradient.shape; attrs.get<bool>("has_known_shape")) {
    const Shape whole = c.input(4).as_indices();
    if (!starts_like(whole, declared)) {
      throw InvalidArgument("gradient_shape {} does not suit the accumulator's shape {}", whole, declared);
    }
  }
  const std::span<const int64_t> indices = c.input(2).values<int64_t>();
  check_sparse(accumulator, indices, values);
  merge_rows(accumulator, indices, values, c.pool());
  count_gradient(accumulator, c);
}

/// Cuts `sum` into a part for each count, and divides each by its own.
Tensor divided(const Tensor& sum, std::span<const int64_t> counts, ThreadPool& pool) {
  if (sum.size() == 0) return sum;
  const DType dtype = sum.dtype();
  const int64_t width = sum.size() / std::ssize(counts);
  Tensor mean(dtype, sum.shape());
  run_primitive(Map{.shape = {std::ssize(counts), width},
                    .inputs = {{dtype, {.strides = {width, 1}}}, {DType::int64, {.strides = {1, 0}}}},
                    .outputs = {Expr::input(0, dtype) / cast(Expr::input(1, DType::int64), dtype)}},
                {sum.data(), counts.data()}, {mean.data()}, pool);
  return mean;
}

void give_sparse(const Accumulator& accumulator, Tensor values, KernelContext& c) {
  const Shape& declared = accumulator.options.gradient.shape;
  const Shape whole = with_size(values.shape(), 0, declared.rank() > 0 ? declared[0] : unknown);
  c.set_output(0, Tensor::from<int64_t>(accumulator.indices, {std::ssize(accumulator.indices)}));
  c.set_output(1, std::move(values));
  c.set_output(2, Tensor::from<int64_t>(whole.dims(), {whole.rank()}));
}

void take(Accumulator& accumulator, const Attrs& attrs, KernelContext& c) {
  const bool is_sparse = c.output_count() > 1;
  accumulator.check_holds(attrs.get<DType>("dtype"), is_sparse);
  const int64_t required = c.input(1).as_index();
  if (required <= 0) throw InvalidArgument("num_required must be positive, not {}", required);
  if (accumulator.count < required) return c.suspend();
  const std::span<const int64_t> counts = is_sparse ? accumulator.row_counts : std::span(&accumulator.count, 1);
  Tensor result = accumulator.options.averages ? divided(accumulator.sum, counts, c.pool()) : accumulator.sum;
  is_sparse ? give_sparse(accumulator, std::move(result), c) : c.set_output(0, std::move(result));
  accumulator.sum.reset();
  accumulator.indices.clear();
  accumulator.count = 0;
  accumulator.global_step = static_cast<int64_t>(static_cast<uint64_t>(accumulator.global_step) + 1);
}

void set_step(Accumulator& accumulator, const Attrs&, KernelContext& c) {
  accumulator.global_step = c.input(1).as_index();
}

void give_count(Accumulator& accumulator, const Attrs&, KernelContext& c) {
  c.set_output(0, scalar(static_cast<int32_t>(accumulator.count)));
}

void step_rule(ShapeContext& c) { c.with_rank(1, 0, "the step"); }

void apply_sparse_rule(ShapeContext& c) {
  step_rule(c);
  if (!c.running()) return;  // TensorFlow lets such a graph be built.
  const Shape indices = c.with_rank(2, 1, "gradient_indices");
  if (const Shape& values = c.with_min_rank(3, 1, "gradient_values"); values[0] != indices[0]) {
    throw InvalidArgument("gradient_values {} need one row for each of the gradient_indices {}", values, indices);
  }
}

void take_rule(ShapeContext& c) { c.with_rank(1, 0, "num_required"); }

OpSpec maker_op(std::string_view name, bool is_sparse, bool handle_is_ref) {
  return {.name = name,
          .shape = [=](ShapeContext& c) { c.set_output(0, handle_is_ref ? Shape{2} : Shape()); },
          .kernel = [=](const Attrs& attrs) { return accumulator_kernel(attrs, is_sparse, handle_is_ref); },
          .gradient = no_gradient,
          .traits = {.names_resource = true}};
}

using Use = void (*)(Accumulator&, const Attrs&, KernelContext&);

Kernel using_kernel(const Attrs& attrs, Use use) {
  return [attrs, use](KernelContext& c) {
    const auto accumulator = named_object<Accumulator>(c, accumulator_kind);
    const std::scoped_lock lock(accumulator->mutex);
    use(*accumulator, attrs, c);
  };
}

}  // namespace

OpTable accumulator_ops() {
  OpTable table{maker_op("ConditionalAccumulator", /*is_sparse=*/false, /*handle_is_ref=*/true),
                maker_op("ResourceConditionalAccumulator", /*is_sparse=*/false, /*handle_is_ref=*/false),
                maker_op("SparseConditionalAccumulator", /*is_sparse=*/true, /*handle_is_ref=*/true)};
  const auto add = [&](std::initializer_list<std::string_view> names, void (*rule)(ShapeContext&), Use use) {
    for (const std::string_view name : names) {
      table.push_back({.name = name,
                       .shape = rule,
                       .kernel = [use](const Attrs& attrs) { return using_kernel(attrs, use); },
                       .gradient = no_gradient,
                       .traits = {.blocks = use == take}});
    }
  };
  add({"AccumulatorApplyGradient", "ResourceAccumulatorApplyGradient"}, step_rule, apply_dense);
  add({"SparseAccumulatorApplyGradient"}, apply_sparse_rule, apply_sparse);
  add({"AccumulatorTakeGradient", "ResourceAccumulatorTakeGradient", "SparseAccumulatorTakeGradient"}, take_rule, take);
  add({"AccumulatorSetGlobalStep", "ResourceAccumulatorSetGlobalStep"}, step_rule, set_step);
  add(
      {"AccumulatorNumAccumulated", "ResourceAccumulatorNumAccumulated"}, [](ShapeContext& c) { c.set_output(0, {}); },
      give_count);
  return table;
}

}  // namespace runnel
