#include "gradients/table.h"

namespace runnel::gradient_table {
namespace {

void add_elementwise_rows() {
  for (const char* name :
       {"Neg", "Square", "Sqrt", "Rsqrt", "Inv", "Reciprocal", "Exp", "Log", "Log1p", "Tanh", "Sigmoid"}) {
    row(name, {positive({3})});
    row(name, {as_complex(between(0.5, 1, {2}))});
  }
  for (const char* name : {"Abs", "Sign", "Erf", "Erfc"}) row(name, {distinct({6})});
  row("Conj", {as_complex(normal({2}))});
  row("Cast", {normal({3})}, {{"DstT", DType::float32}});
  row("Cast", {normal({3})}, {{"DstT", DType::complex128}});
  for (const char* name : {"SqrtGrad", "RsqrtGrad", "InvGrad", "ReciprocalGrad", "TanhGrad", "SigmoidGrad"}) {
    row(name, {positive({3}), normal({3})});
  }
  for (const char* name : {"Add", "AddV2", "Sub", "Mul", "Div", "RealDiv", "DivNoNan", "Pow"}) {
    row(name, {positive({2, 1}), positive({3})});
    row(name, {as_complex(positive({2})), as_complex(positive({}))});
  }
  for (const char* name : {"Maximum", "Minimum", "FloorMod"})
    row(name, {doubles({{-1.3}, {2.9}}), doubles({0.7, -2, 4})});
  row("SquaredDifference", {normal({2, 1}), normal({3})});
  // Its result is real though its type is not, and like TensorFlow's its gradient takes the weights to be real too.
  row("SquaredDifference", {as_complex(normal({2})), as_complex(normal({}))}, [](const Operands& x) {
    const AnyOperand y = op("SquaredDifference", {x[0], x[1]});
    return y + op("Conj", {y});
  });
  row("AddN", {normal({2}), normal({2}), normal({2})});
  row("Select", {bools({true, false}), normal({2, 3}), normal({2, 3})});
  row("SelectV2", {bools({true, false}), normal({3, 1}), normal({})});
}

void add_product_rows() {
  for (const bool flips_a : {false, true}) {
    for (const bool flips_b : {false, true}) {
      const Shape a = flips_a ? Shape{3, 2} : Shape{2, 3};
      const Shape b = flips_b ? Shape{1, 3} : Shape{3, 1};
      row("MatMul", {as_complex(normal(a)), as_complex(normal(b))},
          {{"transpose_a", flips_a}, {"transpose_b", flips_b}});
      row("BatchMatMulV2", {as_complex(normal(concatenate({2}, a))), as_complex(normal(b))},
          {{"adj_x", flips_a}, {"adj_y", flips_b}});
    }
  }
  row("BatchMatMul", {normal({2, 2, 3}), normal({2, 3, 1})});
  row("BatchMatMulV3", {normal({1, 2, 3}), normal({2, 3, 1})}, {{"Tout", DType::float64}});
  row("Einsum", {normal({2, 3, 2, 2}), normal({2, 2, 2, 2})}, {{"equation", "aecd,abcd->acbe"}});
  row("Einsum", {normal({2, 1, 2, 3}), normal({2, 3, 2})}, {{"equation", "i...ij,...k->...jk"}});
  row("Einsum", {normal({2, 3})}, {{"equation", "ij->i"}});
}

void add_reduction_rows() {
  for (const char* name : {"Sum", "Mean", "Prod", "Max", "Min"}) {
    for (const bool keeps : {false, true}) row(name, {distinct({2, 3, 2}), ints({0, -1})}, {{"keep_dims", keeps}});
  }
  for (const char* name : {"Cumsum", "Cumprod"}) {
    for (const bool exclusive : {false, true}) {
      row(name, {doubles({{2, 0, 3}, {0, -1, 0}}), ints(1)}, {{"exclusive", exclusive}, {"reverse", !exclusive}});
    }
  }
  row("UnsortedSegmentSum", {normal({4, 2}), ints({2, -1, 0, 2}), ints(3)});
  for (const std::string name : {"SparseSegmentSum", "SparseSegmentMean", "SparseSegmentSqrtN"}) {
    row(name, {normal({3, 2}), longs({2, 0, 2}), ints({0, 0, 2})});
    row(name + "WithNumSegments", {normal({3, 2}), ints({2, 0, 2}), ints({0, 0, 2}), ints(4)});
  }
}

}  // namespace

GRADIENT_ROWS(basic_math) {
  add_elementwise_rows();
  add_product_rows();
  add_reduction_rows();
}

}  // namespace runnel::gradient_table
