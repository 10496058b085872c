#include "gradients/table.h"

namespace runnel::gradient_table {
namespace {

// These gradients are those of the ops with the rounding left out.

Outputs unchanged(const Operands& x) { return x[0]; }
Outputs clamped(const Operands& x) { return op("Minimum", {op("Maximum", {x[0], x[1]}), x[2]}); }

}  // namespace

GRADIENT_ROWS(quantization) {
  const Tensor x = singles({{-2.5, 0.3, 1.2}, {0.7, -1.6, 3.1}, {2.4, 4.5, -0.4}});
  const Attrs two_bits{{"num_bits", 2}};
  row("FakeQuantWithMinMaxArgs", {x}, {{"min", -1.0F}, {"max", 2.0F}, {"num_bits", 2}}).like([](const Operands& in) {
    return op("ClipByValue", {in[0], -1.0F, 2.0F});
  });
  row("FakeQuantWithMinMaxVars", {x, singles(-1), singles(2)}, two_bits).like(clamped);
  row("FakeQuantWithMinMaxVarsPerChannel", {x, singles({-1, -2, 0}), singles({2, 4, 3})}, two_bits).like(clamped);

  const Attrs given{{"range_given", true}};
  row("QuantizeAndDequantize", {normal({4})}).like(unchanged);
  row("QuantizeAndDequantizeV2", {normal({4}), doubles(-0.5), doubles(0.5)}, given).only({0}).like(unchanged);
  row("QuantizeAndDequantizeV3", {normal({4}), doubles(-1), doubles(1), ints(4)}).only({0}).like(unchanged);
  row("QuantizeAndDequantizeV4", {x, singles(-1), singles(2)}, given).only({0}).like(clamped);
  row("QuantizeAndDequantizeV4Grad", {normal({2, 3}), distinct({2, 3}), doubles({-9, 0}), doubles({0, 9})},
      {{"axis", 0}})
      .only({0});
}

}  // namespace runnel::gradient_table
