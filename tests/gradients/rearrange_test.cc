#include "gradients/table.h"

namespace runnel::gradient_table {

GRADIENT_ROWS(diagonals) {
  const Attrs aligned{{"align", "LEFT_RIGHT"}};
  row("Diag", {normal({2, 2})});
  row("DiagPart", {normal({3, 3})});
  row("MatrixDiag", {normal({2, 3})});
  row("MatrixDiagV2", {normal({3, 3}), ints({-1, 1}), ints(3), ints(4), doubles(7)}).only({0});
  row("MatrixDiagV3", {normal({2, 3, 3}), ints({-1, 1}), ints(-1), ints(-1), doubles(7)}, aligned).only({0});
  row("MatrixDiagPart", {normal({2, 2, 3})});
  row("MatrixDiagPartV2", {normal({3, 3}), ints({-1, 2}), doubles(7)}).only({0});
  row("MatrixDiagPartV3", {normal({3, 4}), ints({-2, 1}), doubles(7)}, aligned).only({0});
  row("MatrixSetDiag", {normal({2, 3, 2}), normal({2, 2})});
  row("MatrixSetDiagV2", {normal({3, 3}), normal({2, 3}), ints({0, 1})});
  row("MatrixSetDiagV3", {normal({3, 3}), normal({3, 3}), ints({-1, 1})}, aligned);
}

GRADIENT_ROWS(rearrangements) {
  row("ConjugateTranspose", {as_complex(normal({2, 3, 2})), ints({1, 2, 0})});
  row("Roll", {normal({3, 4}), ints({1, -2}), ints({0, 1})});
  row("ReverseSequence", {normal({3, 2, 2}), longs({3, 2})}, {{"seq_dim", 0}, {"batch_dim", 2}});
  row("ExtractImagePatches", {normal({2, 3, 4, 2})},
      {{"ksizes", Ints{1, 2, 2, 1}}, {"strides", Ints{1, 1, 2, 1}}, {"rates", Ints{1, 2, 1, 1}}, {"padding", "SAME"}});
  row("ExtractVolumePatches", {normal({1, 3, 2, 3, 2})},
      {{"ksizes", Ints{1, 2, 1, 2, 1}}, {"strides", Ints{1, 1, 1, 2, 1}}, {"padding", "VALID"}});
  row("CheckNumerics", {normal({3})}, {{"message", "x"}});
  row("CheckNumericsV2", {normal({3})}, {{"message", "x"}});
  row("DebugGradientIdentity", {normal({3})});
}

}  // namespace runnel::gradient_table
