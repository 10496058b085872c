#include "gradients/table.h"

namespace runnel::gradient_table {
namespace {

/// Squared magnitudes, which do not depend on the sign or phase that a decomposition gives its vectors.
Outputs magnitudes(const Operands& parts) {
  Operands squares;
  for (const AnyOperand& part : parts)
    squares.push_back(complexes.contains(part.dtype()) ? part * math::conj(part) : part * part);
  return squares;
}

RowFunction magnitudes_of(const char* name, const Attrs& attrs = {}) {
  return [=](const Operands& x) { return magnitudes(ops(name, {x[0]}, attrs)); };
}

/// For a result that is real, though its type is complex.
AnyOperand real_part(const AnyOperand& x) { return math::real<double>(x); }

Outputs svd_product(const Operands& x) {
  const Operands parts = ops("Svd", {x[0]});
  return op("BatchMatMulV2", {parts[1], parts[2]}, {{"adj_y", true}});
}

void solver_rows() {
  row("Cholesky", {symmetric(well_conditioned({2, 3, 3}))});
  row("Cholesky", {symmetric(as_complex(well_conditioned({3, 3})))});
  row("MatrixDeterminant", {well_conditioned({2, 3, 3})});
  row("MatrixDeterminant", {as_complex(well_conditioned({2, 2}))});
  row("LogMatrixDeterminant", {well_conditioned({2, 3, 3})});
  row("LogMatrixDeterminant", {as_complex(well_conditioned({2, 2}))},
      [](const Operands& x) { return real_part(ops("LogMatrixDeterminant", {x[0]})[1]); });
  row("MatrixSquareRoot", {well_conditioned({2, 3, 3})});
  row("MatrixSquareRoot", {as_complex(well_conditioned({2, 2}))});
  for (const bool adjoint : {false, true}) {
    row("MatrixInverse", {as_complex(well_conditioned({3, 3}))}, {{"adjoint", adjoint}});
    row("MatrixSolve", {as_complex(well_conditioned({3, 3})), as_complex(normal({3, 2}))}, {{"adjoint", adjoint}});
    for (const bool lower : {false, true}) {
      const Attrs attrs{{"adjoint", adjoint}, {"lower", lower}};
      row("MatrixTriangularSolve", {well_conditioned({3, 3}), normal({2, 3, 2})}, attrs);
      row("BandedTriangularSolve", {as_complex(positive({2, 3})), as_complex(normal({2, 3, 1}))}, attrs);
    }
  }
  row("BandedTriangularSolve", {positive({2, 1, 3}), normal({3, 2})});
  row("MatrixSolveLs", {as_complex(well_conditioned({3, 2})), as_complex(normal({3, 2})), doubles(0.5)}).only({0, 1});
  row("MatrixSolveLs", {well_conditioned({2, 2, 3}), normal({2, 2, 1}), doubles(0.0)}).only({0, 1});
  row("MatrixSolveLs", {well_conditioned({3, 2}), normal({3, 1}), doubles(0.5)}, {{"fast", false}}).only({0, 1});
  row("TridiagonalMatMul",
      {as_complex(normal({1, 3})), as_complex(normal({1, 3})), as_complex(normal({1, 3})), as_complex(normal({3, 2}))});
  row("TridiagonalSolve", {doubles({{1, 2, 1, 9}, {4, 1, 5, 6}, {9, 7, 1, 2}}), normal({4, 2})});
  row("TridiagonalSolve", {as_complex(doubles({{1, 9}, {4, 5}, {9, 2}})), as_complex(normal({2, 1}))});
}

void decomposition_rows() {
  for (const Shape& shape : {Shape{2, 3, 3}, Shape{4, 2}, Shape{2, 4}}) {
    row("Qr", {well_conditioned(shape)}, magnitudes_of("Qr"));
    row("Svd", {well_conditioned(shape)}, magnitudes_of("Svd"));
    row("Svd", {as_complex(well_conditioned(shape))}, svd_product);
  }
  row("Qr", {as_complex(well_conditioned({3, 2}))});
  row("Svd", {well_conditioned({3, 2})}, magnitudes_of("Svd", {{"full_matrices", true}}));
  row("Svd", {as_complex(well_conditioned({2, 3}))},
      [](const Operands& x) { return real_part(op("Svd", {x[0]}, {{"compute_uv", false}})); });
  row("SelfAdjointEigV2", {as_complex(well_conditioned({3, 3}))}, magnitudes_of("SelfAdjointEigV2"));
  row("SelfAdjointEigV2", {well_conditioned({2, 3, 3})}, {{"compute_v", false}}).outputs({0});
  row("Eig", {as_complex(well_conditioned({3, 3}))}, magnitudes_of("Eig", {{"Tout", DType::complex128}}));
  row("Eig", {doubles({{1, -3}, {2, 2}})}, {{"Tout", DType::complex128}, {"compute_v", false}}).outputs({0});
}

GRADIENT_ROWS(matrices) {
  solver_rows();
  decomposition_rows();
}

}  // namespace
}  // namespace runnel::gradient_table
