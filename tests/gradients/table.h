#pragma once

// The table of gradients. Each row is checked against finite differences, on a tape and in graphs with shapes known
// and unknown, and fails unless its op's gradient function ran. `Table.HasARowForEachGradient` fails if an op has a
// gradient, other than `no_gradient`, and no row. Each NAME_test.cc here holds one family's rows:
//
//   GRADIENT_ROWS(example) {
//     // An op, its inputs and its attributes. Each input of single or double precision, real or complex, is
//     // differentiated, and each such output is given random weights.
//     row("Pad", {normal({2, 3}), ints({{1, 0}, {2, 1}})});
//     row("Cumsum", {as_complex(normal({4})), ints(0)}, {{"reverse", true}});
//     row("LRN", {as_float(normal({1, 2, 2, 3}))});                       // The step and tolerance follow the type.
//     row("Igamma", {positive({3}), positive({3})}).only({1});            // Input 0 stays fixed.
//     row("ResourceGather", {variable(normal({4, 2})), ints({3, 0})}, {{"dtype", DType::float64}});
//
//     // A function of the inputs that uses the op. It gives an operand, a list of them, or what `apply_op` gives.
//     row("Qr", {well_conditioned({3, 3})}, [](const Operands& x) { return op("Square", {ops("Qr", {x[0]})[1]}); });
//
//     // A gradient that is by definition that of another function, or that is not a derivative at all.
//     row("Quantizer", {normal({4})}).like([](const Operands& x) { return x[0]; });
//     row("Sampler", {positive({4})}).reference([](const Operands& x, const Operands& y, const Operands& dy) {
//       return dy[0] * y[0] / x[0];
//     });
//   }
//
// Each evaluation has a fresh environment, so a seeded random op draws the same numbers every time. Keep inputs small,
// since each element costs two evaluations, and away from kinks and ties.
//
// variables_test.cc is a small example. To run part of the table:
//
//   test_gradients --gtest_filter='example.*'          One file's rows.
//   test_gradients --gtest_filter='*.Pad'              One op's.

#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runnel/graph/call.h"
#include "runnel/graph/operators.h"

namespace runnel::gradient_table {

using Operands = std::vector<AnyOperand>;
/// A list of integers as an attribute: `{{"strides", Ints{1, 2, 2, 1}}}`.
using Ints = std::vector<int64_t>;

/// Any tensor is an input as it is.
struct Input {
  enum class Kind { plain, symmetric, variable, ref };

  Input(Tensor value, Kind kind = Kind::plain) : value(std::move(value)), kind(kind) {}

  Tensor value;
  Kind kind;
};

// Random doubles. Each call in a row draws other numbers, which are the same in every run.

Tensor normal(const Shape& shape);
Tensor between(double low, double high, const Shape& shape);
/// Between 0.5 and 2.
Tensor positive(const Shape& shape);
/// Shuffled, a tenth or more apart and half that from zero, so that even a step in single precision passes no kink.
Tensor distinct(const Shape& shape);
/// Matrices with a dominant diagonal, and singular values and eigenvalues that lie well apart. They may be oblong.
Tensor well_conditioned(const Shape& shape);

Tensor as_float(const Tensor& doubles);
/// With imaginary parts between -0.5 and 0.5.
Tensor as_complex(const Tensor& doubles, DType dtype = DType::complex128);

/// The op is given the symmetric or Hermitian part of these matrices, wherever a step takes them. That of
/// `well_conditioned` ones is positive definite.
Input symmetric(Tensor matrices);
/// The op is given the handle of a resource variable that holds `value`.
Input variable(Tensor value);

// Given values: `ints(0)`, `doubles({{1, 2}, {3, 4}})`. Use `tensor<T>` for other types.

Tensor ints(const Literal& values);
Tensor longs(const Literal& values);
Tensor bools(const Literal& values);
Tensor singles(const Literal& values);
Tensor doubles(const Literal& values);

/// Inside a row's function: an op's first output, or all of them. Numbers, lists and tensors among the inputs become
/// constants of their own C++ type, beside the first input that is an operand.
AnyOperand op(std::string_view name, std::initializer_list<Literal> inputs, const Attrs& attrs = {});
Operands ops(std::string_view name, std::initializer_list<Literal> inputs, const Attrs& attrs = {});

/// What a row's function gives.
struct Outputs {
  Outputs(const AnyOperand& operand);
  Outputs(const Results& results);
  template <class T>
  Outputs(const std::vector<Operand<T>>& list) : operands(list.begin(), list.end()) {}

  Operands operands;
};

using RowFunction = std::function<Outputs(const Operands& x)>;
/// From all the inputs, all the outputs and their weights, one gradient for each input that is differentiated.
using Reference = std::function<Outputs(const Operands& x, const Operands& y, const Operands& dy)>;

struct Row {
  /// Differentiates just these inputs.
  Row& only(std::initializer_list<int> places);
  /// Weights just these outputs.
  Row& outputs(std::initializer_list<int> places);
  /// The function uses these ops' gradients too, so this is their row as well.
  Row& also(std::initializer_list<const char*> more_ops);
  /// For ops that cannot run eagerly.
  Row& graph_only();
  /// For an op that computes in float whatever the types of its inputs and outputs.
  Row& single_precision();
  /// Takes the differences of `other` instead.
  Row& like(RowFunction other);
  /// Takes no differences: `expected` is called eagerly and gives the gradients.
  Row& reference(Reference expected);

  std::string family;
  std::vector<std::string> op_names;
  std::vector<Input> inputs;
  RowFunction function;
  RowFunction stand_in;
  Reference expected_gradients;
  std::vector<int> differentiated;  // Empty for all that can be.
  std::vector<int> weighted;        // Likewise.
  bool runs_eagerly = true;
  bool is_single = false;
};

Row& row(std::string_view op_name, std::initializer_list<Input> inputs, const Attrs& attrs = {});
Row& row(std::string_view op_name, std::initializer_list<Input> inputs, RowFunction function);

/// Has `add_rows` called once `main` has started.
bool add_family(const char* name, void (*add_rows)()) noexcept;
/// The rows of every family.
const std::vector<const Row*>& all_rows();

}  // namespace runnel::gradient_table

#define GRADIENT_ROWS(family)                                                                  \
  void family##_rows();                                                                        \
  const bool has_##family##_rows = runnel::gradient_table::add_family(#family, family##_rows); \
  void family##_rows()
