#include "runnel/compute/map/folds.h"

#include <algorithm>
#include <cmath>

#include "compute/map_testing.h"
#include "runnel/compute/extremes.h"

namespace runnel::map_testing {
namespace {

/// Small whole numbers, whose sums are exact in any order.
std::vector<double> digits(int64_t count, int limit) {
  std::vector<double> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = static_cast<double>((i * i + 3 * i) % 101 % limit);
  return values;
}

double combined(ScalarOp op, double a, double b) {
  if (op == ScalarOp::add || op == ScalarOp::mul) return op == ScalarOp::add ? a + b : a * b;
  return op == ScalarOp::max ? std::max(a, b) : std::min(a, b);
}

void expect_folds_match_plain_loops(ScalarOp op, DType dtype, int64_t rows, int64_t columns) {
  std::vector<double> terms = digits(rows * columns, 50);
  if (op == ScalarOp::mul) std::ranges::for_each(terms, [](double& term) { term = term < 3 ? 2 : term < 20 ? -1 : 1; });
  std::vector<int64_t> places(rows);
  std::vector<double> of_rows(rows, 7);
  std::vector<double> of_columns(columns, 7);
  std::vector<double> of_places(3 * columns, 7);
  for (int64_t i = 0; i < rows * columns; ++i) {
    const int64_t place = places[i / columns] = i / columns % 5 - 1;
    of_rows[i / columns] = combined(op, of_rows[i / columns], terms[i]);
    of_columns[i % columns] = combined(op, of_columns[i % columns], terms[i]);
    const int64_t at = place * columns + i % columns;
    if (place >= 0 && place < 3) of_places[at] = combined(op, of_places[at], terms[i]);
  }
  const Tensor matrix = from_doubles(dtype, terms);
  const auto expect_totals = [&](const std::vector<double>& expected, const auto& fold) {
    Tensor totals = from_doubles(dtype, std::vector<double>(expected.size(), 7));
    fold(totals.data());
    EXPECT_EQ(to_doubles(totals), expected) << to_string(dtype) << " " << rows << " by " << columns;
  };
  for_each_instruction_set([&] {
    const map::Folds folds = map::find_folds(op, dtype);
    expect_totals(of_rows, [&](void* totals) { folds.each_row(totals, matrix.data(), rows, columns); });
    expect_totals(of_columns, [&](void* totals) { folds.each_column(totals, matrix.data(), rows, columns); });
    expect_totals(of_places, [&](void* totals) {
      map::PlacedFold(op, dtype)(totals, matrix.data(), {.places = places, .columns = columns, .last = 3});
    });
  });
}

TEST(Folds, MatchPlainLoopsOnNarrowAndWideRows) {
  for (const auto [rows, columns] :
       {std::array{1, 1}, {37, 1}, {277, 3}, {67, 17}, {3, 135}, {101, 40}, {70, 64}, {17, 3}, {35, 9}}) {
    for (const DType dtype : {DType::float32, DType::float64, DType::int32, DType::int64, DType::int16}) {
      for (const ScalarOp op : {ScalarOp::add, ScalarOp::max, ScalarOp::min}) {
        expect_folds_match_plain_loops(op, dtype, rows, columns);
      }
    }
    expect_folds_match_plain_loops(ScalarOp::mul, DType::float64, rows, columns);
    expect_folds_match_plain_loops(ScalarOp::add, DType::uint16, rows, columns);
    for (const DType dtype : {DType::int8, DType::uint8, DType::uint16, DType::uint32, DType::uint64}) {
      for (const ScalarOp op : {ScalarOp::max, ScalarOp::min}) expect_folds_match_plain_loops(op, dtype, rows, columns);
    }
  }
}

TEST(Folds, SumComplexNumbersByTheirParts) {
  using Complex = std::complex<float>;
  const std::vector<Complex> matrix(140, Complex(1, -2));
  for_each_instruction_set([&] {
    const map::Folds folds = map::find_folds(ScalarOp::add, DType::complex64);
    std::vector<Complex> totals(2);
    folds.each_row(totals.data(), matrix.data(), 2, 70);
    folds.each_column(totals.data(), matrix.data(), 70, 2);
    folds.each_row(totals.data(), matrix.data(), 2, 3);
    EXPECT_EQ(totals, std::vector<Complex>(2, Complex(143, -286)));
  });
}

TEST(Folds, TotalTheColumnsOfManySmallMatrices) {
  const Shape shape{3, 2, 500, 5, 3};
  const std::vector<double> terms = digits(shape.size(), 50);
  std::vector<double> expected(size_t{3} * 500 * 3);
  for (int64_t i = 0; i < shape.size(); ++i) expected[(i / 15'000 * 500 + i / 15 % 500) * 3 + i % 3] += terms[i];
  const Tensor x = from_doubles(DType::float32, terms).reshaped(shape);
  Map map = broadcasting_map({x}, {Expr::input(0, x.dtype())});
  map.reduction = {ReduceOp::sum, {false, true, false, true, false}};
  ThreadPool three(3);
  EXPECT_EQ(to_doubles(run_map(map, {x}, three)[0]), expected);
}

void expect_extremes(DType dtype, bool largest, const Lines& lines, const std::vector<double>& values) {
  std::vector<int64_t> expected(lines.count);
  for (int64_t line = 0; line < lines.count; ++line) {
    const double* first = &values[lines.stride == 1 ? line * lines.length : line];
    for (int64_t i = 0; i < lines.length; ++i) {
      const double gain = first[i * lines.stride] - first[expected[line] * lines.stride];
      if (largest ? gain > 0 : gain < 0) expected[line] = i;
    }
  }
  const Tensor x = from_doubles(dtype, values);
  for_each_instruction_set([&] {
    std::vector<int64_t> places(lines.count);
    find_extremes(dtype, largest, {x.data(), lines.count, lines.length, lines.stride}, places.data());
    EXPECT_EQ(places, expected) << to_string(dtype) << " " << lines.length;
  });
}

TEST(Extremes, AreTheFirstOfEqualsInRowsAndInColumns) {
  for (const DType dtype : {DType::float32, DType::float64, DType::int32, DType::uint32, DType::int64, DType::uint64}) {
    for (const int64_t length : {1, 3, 17, 150}) {
      std::vector<double> values = digits(19 * length, 90);
      for (double& value : values) value = unsigned_integers.contains(dtype) ? value * 4e7 : value - 45;
      for (const bool largest : {false, true}) {
        for (const int64_t stride : {1, 19}) expect_extremes(dtype, largest, {nullptr, 19, length, stride}, values);
      }
    }
  }
}

}  // namespace
}  // namespace runnel::map_testing
