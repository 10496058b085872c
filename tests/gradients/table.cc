#include "gradients/table.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <numbers>

#include "support/tensor_testing.h"

namespace runnel::gradient_table {
namespace {

struct Table {
  std::vector<std::pair<const char*, void (*)()>> families;
  std::deque<Row> rows;
  std::string family;  // The one that is adding its rows.
  uint64_t draws = 0;  // Since the last row, so that adding a row leaves the others' numbers alone.
};

Table& table() {
  static Table instance;
  return instance;
}

std::vector<const Row*> collect_rows() {
  for (const auto& [name, add_rows] : table().families) {
    table().family = name;
    add_rows();
  }
  std::vector<const Row*> rows;
  for (const Row& each : table().rows) rows.push_back(&each);
  return rows;
}

}  // namespace

Tensor between(double low, double high, const Shape& shape) {
  return random_tensor<double>(shape, ++table().draws, low, high);
}

Tensor normal(const Shape& shape) {
  Tensor result = between(0, 1, shape);
  const Tensor angles = between(0, 2 * std::numbers::pi, shape);
  const auto box_muller = [](double u, double angle) { return std::sqrt(-2 * std::log1p(-u)) * std::cos(angle); };
  const std::span<double> values = result.values<double>();
  std::ranges::transform(values, angles.values<double>(), values.begin(), box_muller);
  return result;
}

Tensor positive(const Shape& shape) { return between(0.5, 2, shape); }

Tensor distinct(const Shape& shape) {
  const Tensor drawn = between(0, 1, shape);
  const std::span<const double> keys = drawn.values<double>();
  const int64_t middle = drawn.size() / 2;
  Tensor result(DType::float64, shape);
  std::ranges::transform(keys, result.values<double>().begin(), [&](double key) {
    const int64_t rank = std::ranges::count_if(keys, [&](double other) { return other < key; });
    return 0.1 * (static_cast<double>(rank - middle) + 0.5);
  });
  return result;
}

Tensor well_conditioned(const Shape& shape) {
  const int64_t rows = shape[-2];
  const int64_t columns = shape[-1];
  const double spread = 1.0 / static_cast<double>(std::max(rows, columns));
  Tensor result = between(-spread, spread, shape);
  for (int64_t start = 0; start < result.size(); start += rows * columns) {
    for (int64_t i = 0; i < std::min(rows, columns); ++i) {
      result.values<double>()[start + (i * columns) + i] += 2 * static_cast<double>(i + 1);
    }
  }
  return result;
}

Tensor as_float(const Tensor& doubles) {
  Tensor result(DType::float32, doubles.shape());
  std::ranges::transform(doubles.values<double>(), result.values<float>().begin(),
                         [](double value) { return static_cast<float>(value); });
  return result;
}

Tensor as_complex(const Tensor& doubles, DType dtype) {
  Tensor parts = between(-0.5, 0.5, concatenate(doubles.shape(), {2}));
  for (int64_t i = 0; i < doubles.size(); ++i) parts.values<double>()[2 * i] = doubles.values<double>()[i];
  return (dtype == DType::complex64 ? as_float(parts) : parts).reinterpreted(dtype, doubles.shape());
}

Input symmetric(Tensor matrices) { return {std::move(matrices), Input::Kind::symmetric}; }
Input variable(Tensor value) { return {std::move(value), Input::Kind::variable}; }

Tensor ints(const Literal& values) { return tensor<int32_t>(values); }
Tensor longs(const Literal& values) { return tensor<int64_t>(values); }
Tensor bools(const Literal& values) { return tensor<bool>(values); }
Tensor singles(const Literal& values) { return tensor<float>(values); }
Tensor doubles(const Literal& values) { return tensor<double>(values); }

Operands ops(std::string_view name, std::initializer_list<Literal> inputs, const Attrs& attrs) {
  const Literal* first = std::ranges::find(inputs, Literal::Kind::operand, &Literal::kind);
  if (first == inputs.end()) throw InvalidArgument("no input of {} is an operand. Use apply_op with a scope.", name);
  Operands operands;
  for (const Literal& input : inputs) {
    operands.push_back(detail::to_operand(input, DType::invalid, &first->operand().environment()));
  }
  return apply_op(name, operands, attrs).outputs;
}

AnyOperand op(std::string_view name, std::initializer_list<Literal> inputs, const Attrs& attrs) {
  const Operands outputs = ops(name, inputs, attrs);
  return outputs.empty() ? AnyOperand() : outputs[0];
}

Outputs::Outputs(const AnyOperand& operand) : operands{operand} {}
Outputs::Outputs(const Results& results) : operands(results.outputs) {}

Row& Row::only(std::initializer_list<int> places) {
  differentiated = places;
  return *this;
}

Row& Row::outputs(std::initializer_list<int> places) {
  weighted = places;
  return *this;
}

Row& Row::also(std::initializer_list<const char*> more_ops) {
  op_names.insert(op_names.end(), more_ops.begin(), more_ops.end());
  return *this;
}

Row& Row::graph_only() {
  runs_eagerly = false;
  return *this;
}

Row& Row::single_precision() {
  is_single = true;
  return *this;
}

Row& Row::like(RowFunction other) {
  stand_in = std::move(other);
  return *this;
}

Row& Row::reference(Reference expected) {
  expected_gradients = std::move(expected);
  return *this;
}

Row& row(std::string_view op_name, std::initializer_list<Input> inputs, RowFunction function) {
  table().draws = 0;
  return table().rows.emplace_back(Row{
      .family = table().family, .op_names = {std::string(op_name)}, .inputs = inputs, .function = std::move(function)});
}

Row& row(std::string_view op_name, std::initializer_list<Input> inputs, const Attrs& attrs) {
  const auto apply = [name = std::string(op_name), attrs](const Operands& x) { return apply_op(name, x, attrs); };
  return row(op_name, inputs, apply);
}

bool add_family(const char* name, void (*add_rows)()) noexcept {
  table().families.emplace_back(name, add_rows);
  return true;
}

const std::vector<const Row*>& all_rows() {
  static const std::vector<const Row*> rows = collect_rows();
  return rows;
}

}  // namespace runnel::gradient_table
