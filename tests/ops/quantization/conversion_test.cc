#include "codes.h"

namespace runnel {
namespace {

using Ints = std::vector<int64_t>;
using enum DType;

TEST(QuantizeV2, RoundsHalvesAsItsModeSays) {
  const Tensors inputs{reals({-200, -2.5, -0.5, 0.49999997, 1.5, 2.5, 200}), reals(-128), reals(127)};
  Applying{"QuantizeV2", inputs, {{"T", qint8}, {"mode", "SCALED"}}}.gives({qi8({-128, -3, -1, 0, 2, 3, 127})});
  Applying{"QuantizeV2", inputs, {{"T", qint8}, {"mode", "SCALED"}, {"round_mode", "HALF_TO_EVEN"}}}.gives(
      {qi8({-128, -2, 0, 0, 2, 2, 127})});
  Applying{"QuantizeV2", inputs, {{"T", quint8}, {"mode", "MIN_FIRST"}}}.gives(
      {qu8({0, 125, 127, 128, 130, 131, 255})});
  Applying{"QuantizeV2", inputs, {{"T", quint8}}}.gives({qu8({0, 126, 128, 129, 130, 131, 255})});
}

TEST(QuantizeV2, StretchesEachRangeToHoldZero) {
  const Tensors inputs{reals({{1, 2}, {-4, -510}}), reals({1, -510}), reals({255, -2})};
  Applying{"QuantizeV2", inputs, {{"T", quint8}, {"axis", 0}}}.gives(
      {qu8({{1, 2}, {253, 0}}), reals({0, -510}), reals({255, 0})});
  Applying{"QuantizeV2", {zeros<float>({0, 3}), reals(0), reals(0)}, {{"T", quint8}}}.gives(
      {Tensor(quint8, {0, 3}), reals(0), reals(0.01)});
}

TEST(QuantizeV2, RejectsBadRanges) {
  Applying{"QuantizeV2", {reals({1}), reals(2), reals(1)}, {{"T", quint8}}}.fails("from 2 to 1");
  Applying{"QuantizeV2", {reals({1}), reals({0}), reals({1})}, {{"T", quint8}, {"axis", 1}}}.fails("not an axis");
  Applying{"QuantizeV2", {reals({1}), reals({0, 0}), reals({1})}, {{"T", quint8}, {"axis", 0}}}.fails("needs [1]");
}

TEST(Dequantize, FollowsItsMode) {
  const Tensors inputs{qi8({-128, 0, 127}), reals(-0.5), reals(254.5)};
  Applying{"Dequantize", inputs}.gives({reals({-0.5, 127.5, 254.5})});
  Applying{"Dequantize", inputs, {{"mode", "MIN_FIRST"}}}.gives({reals({-1, 127, 254})});
  Applying{
      "Dequantize", {qi8({{-128, 5}, {1, 127}}), reals({-1, -512}), reals({254, 1})}, {{"mode", "SCALED"}, {"axis", 1}}}
      .gives({reals({{-256, 20}, {2, 508}})});
}

TEST(Requantize, NarrowsToTheRangeGivenOrMeasured) {
  const Tensors wide{qi32({-(1 << 24), 0, 3 << 23, 253 << 23}), reals(-256), reals(256)};
  Applying{"RequantizationRange", wide}.gives({reals(-2), reals(253)});
  Applying{"QuantizeDownAndShrinkRange", wide, {{"out_type", quint8}}}.gives({qu8({0, 2, 5, 255}), reals(-2)});
  Applying{"Requantize", {wide[0], wide[1], wide[2], reals(0), reals(127.5)}, {{"out_type", quint8}}}.gives(
      {qu8({0, 0, 6, 255}), reals(0), reals(127.5)});
  Applying{"Requantize", {wide[0], wide[1], wide[2], reals(1), reals(2)}, {{"out_type", quint8}}}.fails("at most 0");
}

TEST(RequantizePerChannel, ScalesEachChannelByItsOwnRange) {
  const Tensor input = qi32({1 << 28, 1 << 28, -(1 << 27), 3 << 28}).reshaped({1, 1, 2, 2});
  const Tensors ranged{input, reals({-8, -16}), reals({8, 16})};
  Applying{"RequantizationRangePerChannel", ranged, {{"clip_value_max", 9.0F}}}.gives({reals(-6), reals(6)});
  Applying{"RequantizationRangePerChannel", ranged, {{"clip_value_max", 5.0F}}}.gives({reals(-5), reals(5)});
  Applying{"RequantizePerChannel", {input, ranged[1], ranged[2], reals(-63.5), reals(63.5)}, {{"out_type", qint8}}}
      .gives({qi8({2, 4, -1, 12}).reshaped(input.shape()), reals(-63.5), reals(63.5)});
}

TEST(FakeQuant, ShiftsItsGridToHoldZero) {
  const Tensor x = reals({-9, -0.6, 0.2, 0.5, 9});
  const Tensor snapped = reals({-1, -1, 0, 1, 2});
  Applying{"FakeQuantWithMinMaxArgs", {x}, {{"min", -0.8F}, {"max", 2.2F}, {"num_bits", 2}}}.gives({snapped});
  Applying{"FakeQuantWithMinMaxVars", {x, reals(-0.75), reals(2.25)}, {{"num_bits", 2}}}.gives({snapped});
  Applying{"FakeQuantWithMinMaxArgs", {x}, {{"num_bits", 17}}}.fails("from 2 to 16");
}

TEST(FakeQuant, AnUnsetChannelGivesZerosAndPassesItsGradient) {
  const Tensor x = reals({{-5, -5}, {1.2, 1.2}, {5, 5}});
  const Attrs bits{{"num_bits", 2}};
  Applying{"FakeQuantWithMinMaxVarsPerChannel", {x, reals({0, -1}), reals({0, 2})}, bits}.gives(
      {reals({{0, -1}, {0, 1}, {0, 2}})});
  const Tensor dy = reals({{1, 2}, {3, 4}, {5, 6}});
  Applying{"FakeQuantWithMinMaxVarsPerChannelGradient", {dy, x, reals({0, -1}), reals({0, 2})}, bits}.gives(
      {reals({{1, 0}, {3, 4}, {5, 0}}), reals({0, 2}), reals({0, 6})});
}

TEST(QuantizeAndDequantize, UsesTheRangeGivenOrMeasured) {
  const Tensor x = reals({{-4, 0.5, 2.5}, {-1, 3, 6}});
  Applying{"QuantizeAndDequantizeV2", {x, reals({0, 0}), reals({0, 0})}, {{"num_bits", 3}, {"axis", 0}}}.gives(
      {reals({{-4, 0, 2}, {0, 4, 6}})});
  const Attrs given{{"num_bits", 3}, {"range_given", true}, {"round_mode", "HALF_UP"}};
  Applying{"QuantizeAndDequantizeV4", {x, reals(-4), reals(3)}, given}.gives({reals({{-4, 1, 3}, {-1, 3, 3}})});
  Applying{"QuantizeAndDequantizeV4", {x, reals(4), reals(3)}, given}.fails("from 4 to 3");
}

TEST(QuantizedMath, GivesWideCodesWithTheirRange) {
  const Tensors inputs{qu8({{0, 3}, {255, 1}}), qu8({2, 5}), reals(-1), reals(254), reals(0), reals(510)};
  Applying{"QuantizedMul", inputs}.gives({qi32({{-2, 10}, {508, 0}}), reals(-0x1p32), reals(0x1p32)});
  const Tensors summands{inputs[0], inputs[1], reals(-1), reals(254), reals(-256), reals(-1)};
  Applying{"QuantizedAdd", summands}.gives(
      {qi32({{-255 * 512, -249 * 512}, {0, -251 * 512}}), reals(-0x1p22), reals(0x1p22)});
}

TEST(QuantizedReluX, ClampsBetweenTheCodesOfZeroAndTheLimit) {
  Applying{"QuantizedReluX", {qu8({0, 9, 15, 200}), reals(20), reals(-10), reals(245)}}.gives(
      {qu8({10, 10, 15, 30}), reals(-10), reals(245)});
}

TEST(QuantizedAvgPool, RoundsToTheNearestCode) {
  const Attrs window{{"ksize", Ints{1, 1, 3, 1}}, {"strides", Ints{1, 1, 1, 1}}, {"padding", "SAME"}};
  const Tensors inputs{qu8({1, 4, 255, 2}).reshaped({1, 1, 4, 1}), reals(0), reals(1)};
  Applying{"QuantizedAvgPool", inputs, window}.gives(
      {qu8({2, 87, 87, 128}).reshaped({1, 1, 4, 1}), reals(0), reals(1)});
  Applying{"QuantizedMaxPool", inputs, window}.gives({qu8({4, 255, 255, 255}).reshaped({1, 1, 4, 1})});
}

TEST(QuantizedResizeBilinear, MixesNeighbours) {
  Applying{"QuantizedResizeBilinear",
           {qu8({0, 101}).reshaped({1, 1, 2, 1}), tensor<int32_t>({1, 4}), reals(0), reals(1)}}
      .gives({qu8({0, 51, 101, 101}).reshaped({1, 1, 4, 1}), reals(0), reals(1)});
}

TEST(QuantizedConcatV2, RecodesPartsIntoARangeThatHoldsThemAll) {
  const Tensors inputs{qu8({{10}, {254}}), qu8({{1, 2}, {3, 4}}), scalar(1), reals(0), reals(0), reals(255),
                       reals(510)};
  Applying{"QuantizedConcatV2", inputs, {{"N", 2}}}.gives({qu8({{5, 1, 2}, {127, 3, 4}}), reals(0), reals(510)});
}

TEST(UniformQuantize, RoundsHalvesUpAndClamps) {
  const Attrs attrs{
      {"Tout", qint8}, {"quantization_axis", 0}, {"quantization_min_val", -100}, {"quantization_max_val", 100}};
  const Tensor x = reals({{-1.5, 1.5, 1e20}, {-3, 3, -1e20}});
  Applying{"UniformQuantize", {x, reals({1, 2}), tensor<int32_t>({0, 7})}, attrs}.gives(
      {qi8({{-1, 2, 100}, {6, 9, -100}})});
  Applying{"UniformQuantize", {x, reals({1, 0}), tensor<int32_t>({0, 7})}, attrs}.fails("must be positive");
}

}  // namespace
}  // namespace runnel
