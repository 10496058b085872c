#include "gradients/table.h"

namespace runnel::gradient_table {
namespace {

GRADIENT_ROWS(math_functions) {
  for (const char* name : {"Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Atanh", "Expm1"}) {
    row(name, {between(-0.9, 0.9, {4})});
    row(name, {as_complex(between(-0.9, 0.9, {2}))});
  }
  row("Acosh", {between(1.2, 3, {4})});
  row("Acosh", {as_complex(between(1.2, 3, {2}))});
  row("Atan2", {distinct({2, 2}), distinct({2})});

  row("Complex", {normal({2, 2}), normal({2})}, {{"Tout", DType::complex128}});
  for (const char* name : {"Real", "Imag", "Angle", "ComplexAbs"}) {
    row(name, {as_complex(positive({3}))}, {{"Tout", DType::float64}});
  }

  for (const char* name : {"BesselI0", "BesselI0e", "BesselI1", "BesselI1e", "BesselJ0", "BesselJ1", "Dawsn",
                           "FresnelCos", "FresnelSin", "Lgamma", "Digamma", "Selu", "Softplus", "Softsign"}) {
    row(name, {doubles({-2.4, -0.3, 0.7, 3.1})});
  }
  for (const char* name : {"BesselI1", "BesselJ1"}) row(name, {doubles({0})});
  for (const char* name :
       {"BesselK0", "BesselK0e", "BesselK1", "BesselK1e", "BesselY0", "BesselY1", "Expint", "Spence"}) {
    row(name, {doubles({0.3, 1, 2.7})});
  }
  for (const char* name : {"Erfinv", "Ndtri"}) row(name, {between(0.1, 0.9, {4})});
  for (const char* name : {"Igamma", "Igammac", "MulNoNan", "Xdivy", "Xlogy", "Xlog1py"}) {
    row(name, {positive({2, 2}), positive({2})});
  }
  row("Zeta", {between(2, 3, {2, 2}), positive({2})}).only({1});
  row("Polygamma", {doubles({{0}, {1}, {2}}), positive({2})}).only({1});
  row("Betainc", {positive({3}), positive({}), between(0.2, 0.8, {3})}).only({2});

  for (const char* name : {"SeluGrad", "SoftplusGrad", "SoftsignGrad"}) row(name, {normal({4}), distinct({4})});
  row("BiasAddV1", {normal({2, 3}), normal({3})});
  row("NextAfter", {normal({2, 2}), doubles({9, -9})});
  row("ClipByValue", {doubles({-2, 0.5, 3, 4}), doubles(-1), doubles({1, 1, 2, 5})});
  row("Cross", {normal({2, 3}), normal({2, 3})});
  row("AccumulateNV2", {normal({2}), normal({2})},
      [](const Operands& x) { return math::accumulate_n(x, {.shape = Shape{2}}); });
  row("SparseMatMul", {as_float(normal({3, 2})), as_float(normal({3, 2}))}, {{"transpose_a", true}});
  row("EuclideanNorm", {normal({2, 3}), ints(1)});
  row("CumulativeLogsumexp", {normal({2, 3}), ints(1)}, {{"reverse", true}});
  row("CumulativeLogsumexp", {normal({4}), ints(0)},
      [](const Operands& x) { return op("Exp", {op("CumulativeLogsumexp", {x[0], x[1]}, {{"exclusive", true}})}); });

  const Tensor sorted = ints({0, 0, 2, 2});
  for (const char* name : {"SegmentSum", "SegmentMean", "SegmentProd", "SegmentMax", "SegmentMin"}) {
    row(name, {distinct({4, 2}), sorted});
  }
  row("SegmentProd", {doubles({{0, 0}, {2, 0}, {3, 4}, {0, 5}}), sorted});
  // With no empty segment, whose extreme would swamp the differences.
  for (const char* name : {"SegmentSumV2", "SegmentProdV2", "SegmentMaxV2", "SegmentMinV2"}) {
    row(name, {distinct({4, 2}), ints({0, 0, 0, 1}), ints(2)});
  }
  for (const char* name : {"UnsortedSegmentProd", "UnsortedSegmentMax", "UnsortedSegmentMin"}) {
    row(name, {distinct({2, 2, 2}), ints({{1, -1}, {0, 1}}), ints(2)});
  }
}

}  // namespace
}  // namespace runnel::gradient_table
