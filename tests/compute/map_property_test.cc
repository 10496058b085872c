// Random recipes over random layouts, against an evaluator that takes one element at a time.

#include <cmath>
#include <numeric>
#include <random>
#include <unordered_map>

#include "compute/map_testing.h"
#include "runnel/compute/scalar_op.h"

namespace runnel::map_testing {
namespace {

double round_to(DType dtype, double x) {
  if (dtype == DType::float32) return static_cast<float>(x);
  if (dtype == DType::boolean) return x != 0;
  if (dtype == DType::int16) return static_cast<int16_t>(static_cast<int64_t>(x));
  if (dtype == DType::int32) return static_cast<int32_t>(static_cast<int64_t>(x));
  return x;
}

double plain_operation(ScalarOp op, DType dtype, double a, double b, double c) {
  const bool either_nan = std::isnan(a) || std::isnan(b);
  // clang-format off
  switch (op) {
    case ScalarOp::add: return a + b;
    case ScalarOp::sub: return a - b;
    case ScalarOp::mul: return floats.contains(dtype) ? a * b : static_cast<int32_t>(int64_t(a) * int64_t(b));
    case ScalarOp::div: return a / b;
    case ScalarOp::max: return either_nan ? NAN : a > b ? a : b;
    case ScalarOp::min: return either_nan ? NAN : a < b ? a : b;
    case ScalarOp::neg: return -a;
    case ScalarOp::abs: return std::abs(a);
    case ScalarOp::sqrt: return std::sqrt(a);
    case ScalarOp::less: return a < b;
    case ScalarOp::less_equal: return a <= b;
    case ScalarOp::equal: return a == b;
    case ScalarOp::logical_not: return a == 0;
    case ScalarOp::logical_or: return a != 0 || b != 0;
    case ScalarOp::select: return a != 0 ? b : c;
    default: return a;
  }
  // clang-format on
}

/// Calls `visit(offset)` for each point of `shape`, in order.
void walk(const Shape& shape, const Strided& layout, FunctionRef<void(int64_t)> visit) {
  std::vector<int64_t> offsets{layout.offset};
  for (int axis = 0; axis < shape.rank(); ++axis) {
    std::vector<int64_t> finer;
    for (const int64_t offset : offsets) {
      for (int64_t i = 0, size = shape[axis], stride = layout.strides[axis]; i < size; ++i)
        finer.push_back(offset + i * stride);
    }
    offsets = std::move(finer);
  }
  for (const int64_t offset : offsets) visit(offset);
}

class Reference {
 public:
  Reference(const Map& map, const std::vector<Tensor>& inputs) : map_(map), inputs_(inputs) {}

  const std::vector<double>& operator()(const Expr& recipe) {
    if (!done_.contains(recipe.identity())) done_.emplace(recipe.identity(), evaluate(recipe));
    return done_.at(recipe.identity());
  }

 private:
  std::vector<double> evaluate(const Expr& recipe) {
    std::vector<double> result;
    if (recipe.op() == ScalarOp::input) {
      const std::vector<double> array = to_doubles(inputs_[recipe.input_index()]);
      walk(map_.shape, map_.inputs[recipe.input_index()].layout,
           [&](int64_t offset) { result.push_back(array[offset]); });
      return result;
    }
    result.assign(map_.shape.size(), recipe.constant_value());
    std::array<const double*, 3> args{result.data(), result.data(), result.data()};
    for (size_t i = 0; i < recipe.args().size(); ++i) args[i] = (*this)(recipe.args()[i]).data();
    const auto [a, b, c] = args;
    const ScalarOp op = recipe.op();
    const DType dtype = recipe.dtype();
    for (size_t i = 0; i < result.size(); ++i)
      result[i] = round_to(dtype, plain_operation(op, dtype, a[i], b[i], c[i]));
    return result;
  }

  const Map& map_;
  const std::vector<Tensor>& inputs_;
  std::unordered_map<const void*, std::vector<double>> done_;
};

class RandomMap {
 public:
  explicit RandomMap(uint32_t seed) : random_(seed) {
    const std::array dtypes{DType::float32, DType::float32, DType::float32, DType::float64, DType::int32, DType::int16};
    dtype_ = dtypes[below(dtypes.size())];
    choose_shape();
    for (int count = 1 + below(4); count > 0; --count) add_input();
    for (int count = below(12); count > 0; --count) nodes_.push_back(operation());
    for (int count = below(3); count > 0; --count) map.outputs.push_back(node());
    map.outputs.push_back(nodes_.back());
  }

  int below(size_t limit) { return static_cast<int>(random_() % limit); }

  Map map;
  std::vector<Tensor> inputs;

 private:
  void choose_shape() {
    const std::array sizes{1, 2, 3, 3, 5, 10, 16, 17, 32, 67, 130, 700, 1100, 4500};
    Dims dims;
    for (int rank = below(6); rank > 0; --rank) {
      const int size = sizes[below(sizes.size())];
      dims.insert(below(dims.size() + 1), Shape(dims).size() * size <= 12000 ? size : 1);
    }
    map.shape = dims;
  }

  /// The array has exactly the elements from the first that is read to the last.
  void add_input() {
    const int rank = map.shape.rank();
    const int oddness = below(3);  // Dense, broadcast, or anything.
    std::vector<int> order(rank);
    std::iota(order.rbegin(), order.rend(), 0);
    if (oddness == 2 && rank > 0) std::swap(order[below(rank)], order[below(rank)]);
    Strided layout{.strides = Dims(rank)};
    int64_t size = 1;
    for (const int axis : order) {
      if (oddness > 0 && below(2) == 0) continue;
      const int64_t stride = size + (oddness == 2 ? below(2) : 0);
      const int64_t reach = stride * (map.shape[axis] - 1);
      const bool reversed = oddness == 2 && below(3) == 0;
      layout.strides[axis] = reversed ? -stride : stride;
      layout.offset += reversed ? reach : 0;
      size += reach;
    }
    std::vector<double> values(size);
    for (double& value : values) value = (below(2001) - 1000) / 64.0;
    nodes_.push_back(Expr::input(static_cast<int>(inputs.size()), dtype_));
    inputs.push_back(from_doubles(dtype_, values));
    map.inputs.push_back({dtype_, layout});
  }

  Expr node() { return below(2) == 0 ? nodes_.back() : nodes_[below(nodes_.size())]; }

  Expr operation() {
    const Expr a = node();
    const Expr b = below(5) == 0 ? Expr::constant(below(7) - 3, dtype_) : node();
    const bool is_float = floats.contains(dtype_);
    // clang-format off
    switch (below(13)) {
      case 0: return a + b;
      case 1: return a - b;
      case 2: return b - a;
      case 3: return a * b;
      case 4: return is_float ? a / (abs(b) + 1) : -a;
      case 5: return is_float ? b / a : b * a;
      case 6: return max(b, a);
      case 7: return min(a, b);
      case 8: return is_float ? sqrt(abs(a)) : abs(a);
      case 9: return select(a < b, node(), b);
      case 10: return cast(a >= b || a != node(), dtype_);
      case 11: return cast(cast(a, DType::float64) + cast(b, DType::float64), dtype_);
      default: return -a;
    }
    // clang-format on
  }

  std::mt19937 random_;
  DType dtype_;
  std::vector<Expr> nodes_;
};

/// NaN matches NaN. `slack` may be empty.
testing::AssertionResult matches(const Tensor& tensor, const std::vector<double>& expected,
                                 const std::vector<double>& slack = {}) {
  const std::vector<double> actual = to_doubles(tensor);
  if (actual.size() != expected.size())
    return testing::AssertionFailure() << "there are " << actual.size() << " elements";
  for (size_t i = 0; i < actual.size(); ++i) {
    const double a = actual[i];
    const double b = expected[i];
    if (a == b || (std::isnan(a) && std::isnan(b)) || (!slack.empty() && std::abs(a - b) <= slack[i])) continue;
    return testing::AssertionFailure() << "element " << i << " is " << a << ", not " << b;
  }
  return testing::AssertionSuccess();
}

constexpr int case_count = 200;

TEST(MapProperty, GivesExactlyWhatOneElementAtATimeGives) {
  for (int seed = 0; seed < case_count; ++seed) {
    const RandomMap random(seed);
    Reference reference(random.map, random.inputs);
    for_each_instruction_set([&] {
      const std::vector<Tensor> outputs = run_map(random.map, random.inputs);
      for (size_t i = 0; i < outputs.size(); ++i) {
        ASSERT_TRUE(matches(outputs[i], reference(random.map.outputs[i]))) << "seed " << seed << ", output " << i;
      }
    });
  }
}

TEST(MapProperty, OutputsMayOverwriteDenseInputs) {
  for (int seed = 0; seed < case_count; ++seed) {
    RandomMap random(100'000 + seed);
    const Map& map = random.map;
    std::vector<Tensor> expected = run_map(map, random.inputs);
    std::vector<Tensor> outputs;
    for (size_t i = 0; i < map.inputs.size() && outputs.size() < expected.size(); ++i) {
      if (map.inputs[i].layout == Strided{.strides = dense_strides(map.shape)}) outputs.push_back(random.inputs[i]);
    }
    while (outputs.size() < expected.size()) outputs.push_back(Tensor::zeros(expected[0].dtype(), expected[0].shape()));
    std::swap(outputs[0], outputs[random.below(outputs.size())]);
    run_step(map, random.inputs, outputs);
    for (size_t i = 0; i < outputs.size(); ++i) ASSERT_TRUE(identical(outputs[i], expected[i])) << "seed " << seed;
  }
}

/// The totals of `terms`, and how far rounding may move each.
std::pair<std::vector<double>, std::vector<double>> plain_totals(const Map& map, const std::vector<double>& terms) {
  const ReduceOp op = map.reduction->op;
  const DType dtype = map.outputs.back().dtype();
  Dims kept = map.shape.dims();
  for (int axis = 0; axis < map.shape.rank(); ++axis) kept[axis] = map.reduction->axes[axis] ? 1 : kept[axis];
  std::vector<double> totals(Shape(kept).size(), op == ReduceOp::max ? -INFINITY : op == ReduceOp::min ? INFINITY : 0);
  std::vector<double> slack(totals.size());
  const ScalarOp combine = op == ReduceOp::max ? ScalarOp::max : op == ReduceOp::min ? ScalarOp::min : ScalarOp::add;
  const size_t divisor = op == ReduceOp::mean ? terms.size() / totals.size() : 1;
  const double* term = terms.data();
  walk(map.shape, broadcast_strides(kept, map.shape), [&](int64_t offset) {
    if (combine == ScalarOp::add && floats.contains(dtype)) slack[offset] += 1e-5 * std::abs(*term) / divisor;
    totals[offset] = plain_operation(combine, dtype, totals[offset], *term++, 0);
  });
  for (double& total : totals) total = round_to(dtype, total / divisor);
  return {totals, slack};
}

TEST(MapProperty, ReducesAnySetOfAxes) {
  for (int seed = 0; seed < case_count; ++seed) {
    RandomMap random(200'000 + seed);
    Map& map = random.map;
    map.reduction = {std::array{ReduceOp::sum, ReduceOp::mean, ReduceOp::max, ReduceOp::min}[random.below(4)]};
    for (int axis = 0; axis < map.shape.rank(); ++axis) map.reduction->axes.push_back(random.below(2) == 0);
    Reference reference(map, random.inputs);
    const auto totals = plain_totals(map, reference(map.outputs.back()));
    for_each_instruction_set([&] {
      const std::vector<Tensor> outputs = run_map(map, random.inputs);
      ASSERT_TRUE(matches(outputs.back(), totals.first, totals.second)) << "seed " << seed;
      if (outputs.size() > 1) {
        ASSERT_TRUE(matches(outputs[0], reference(map.outputs[0]))) << "seed " << seed;
      }
    });
  }
}

}  // namespace
}  // namespace runnel::map_testing
