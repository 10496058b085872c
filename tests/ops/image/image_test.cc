#include <cmath>
#include <numeric>
#include <string>

#include "support/named_ops.h"

namespace runnel {
namespace {

using Tensors = std::vector<Tensor>;

std::string from_hex(const std::string& digits) {
  std::string bytes;
  for (size_t i = 0; i < digits.size(); i += 2) bytes += static_cast<char>(std::stoi(digits.substr(i, 2), nullptr, 16));
  return bytes;
}

/// A red pixel and a dark one.
std::string png() {
  return from_hex(
      "89504e470d0a1a0a0000000d49484452000000020000000108020000007b40e8dd0000000f494441"
      "54789c63f8cfc0c0252207000665013c922cf5eb0000000049454e44ae426082");
}
/// The same data under a header that claims 100,000 pixels a side.
std::string vast_png() {
  return from_hex(
      "89504e470d0a1a0a0000000d49484452000186a0000186a0080200000027309c9f0000000f494441"
      "54789c63f8cfc0c0252207000665013c922cf5eb0000000049454e44ae426082");
}

/// One grey block, 16 levels above the middle. Each Huffman table has a single code.
std::string jpeg() {
  const std::string one_code = '\1' + std::string(15, '\0');
  return from_hex("ffd8ffdb004300") + std::string(64, '\1') + from_hex("ffc0000b080008000801011100ffc4001400") +
         one_code + from_hex("08ffc4001410") + one_code + from_hex("00ffda0008010100003f00403fffd9");
}

/// Two frames of one pixel. The second is transparent.
std::string gif() {
  const std::string frame = "2c0000000001000100000202440100";
  return "GIF89a" + from_hex("01000100800000102030ffffff" + frame + "21f9040100000000" + frame + "3b");
}

/// One column of two pixels, the lower one first.
std::string bmp() {
  return "BM" + from_hex("3e000000000000003600000028000000010000000200000001001800") + std::string(24, '\0') +
         from_hex("01020300040506");
}

Tensor pixels(const Shape& shape, const std::vector<uint8_t>& values) { return array_of(shape, values); }
Tensor ints(const Literal& values) { return tensor<int32_t>(values); }

TEST(DecodeImage, ConvertsChannelsAndDepth) {
  expect_op(named_op("DecodePng"), scalar(png()), pixels({1, 2, 3}, {255, 0, 0, 10, 20, 30}));
  expect_op(named_op("DecodePng", {{"channels", 1}}), scalar(png()), pixels({1, 2, 1}, {76, 18}));
  expect_op(named_op("DecodeImage", {{"channels", 4}, {"dtype", DType::uint16}}), scalar(png()),
            array_of<uint16_t>({1, 2, 4}, {65535, 0, 0, 65535, 2570, 5140, 7710, 65535}));
  expect_op(named_op("DecodeBmp"), scalar(bmp()), pixels({2, 1, 3}, {6, 5, 4, 3, 2, 1}));
}

TEST(DecodePng, FindsDamageInALargeFile) {
  const Shape shape{150, 170, 3};
  std::vector<uint8_t> values(shape.size());
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<uint8_t>(i * i * i >> 13);
  Eager eager;
  const Tensor encoded = apply_op("EncodePng", {constant(eager, pixels(shape, values))}).outputs[0].tensor();
  std::string file = encoded.item<std::string>();
  expect_op(named_op("DecodePng"), encoded, pixels(shape, values));
  expect_error<InvalidArgument>(named_op("DecodePng"), scalar(file.substr(0, file.size() / 2)), "cannot be decoded");
  file[file.size() / 2] ^= 1;
  expect_error<InvalidArgument>(named_op("DecodePng"), scalar(file), "cannot be decoded");
}

TEST(DecodeJpeg, ShrinksAndCrops) {
  expect_op(named_op("DecodeJpeg", {{"ratio", 8}, {"channels", 3}}), scalar(jpeg()),
            pixels({1, 1, 3}, {144, 144, 144}));
  expect_op(named_op("DecodeAndCropJpeg"), scalar(jpeg()), ints({7, 6, 1, 2}), pixels({1, 2, 1}, {144, 144}));
  expect_error<InvalidArgument>(named_op("DecodeAndCropJpeg"), scalar(jpeg()), ints({7, 7, 1, 2}), "crop_window");
}

TEST(DecodeGif, DrawsEachFrameOverTheLast) {
  expect_op(named_op("DecodeGif"), scalar(gif()), pixels({2, 1, 1, 3}, {16, 32, 48, 16, 32, 48}));
  expect_op(named_op("DecodeImage", {{"expand_animations", false}}), scalar(gif()), pixels({1, 1, 3}, {16, 32, 48}));
  expect_error<InvalidArgument>(named_op("DecodePng"), scalar(gif()), "2 frames");
}

TEST(DecodeImage, RejectsCutOffAndVastFiles) {
  Eager eager;
  for (const std::string& file : {png(), jpeg(), gif(), bmp()}) {
    for (size_t size = 0; size < file.size() * 2 / 5; ++size) {
      EXPECT_THROW(apply_op("DecodeImage", {constant(eager, scalar(file.substr(0, size)))}), InvalidArgument) << size;
    }
  }
  expect_error<InvalidArgument>(named_op("DecodeJpeg"), scalar(jpeg().substr(0, jpeg().size() - 4)), "Premature end");
  expect_error<InvalidArgument>(named_op("DecodePng"), scalar(vast_png()), "must hold from");
}

Tensor row(const std::vector<float>& values) { return array_of({1, 1, std::ssize(values), 1}, values); }

TEST(ResizeBilinear, PlacesPixelsInThreeWays) {
  expect_op(named_op("ResizeBilinear"), row({0, 12}), ints({1, 4}), row({0, 6, 12, 12}));
  expect_op(named_op("ResizeBilinear", {{"align_corners", true}}), row({0, 12}), ints({1, 4}), row({0, 4, 8, 12}));
  expect_op(named_op("ResizeBilinear", {{"half_pixel_centers", true}}), row({0, 12}), ints({1, 4}), row({0, 3, 9, 12}));
  expect_error<InvalidArgument>(named_op("ResizeBilinear"), row({0}), ints({0, 4}), "positive");
}

/// Takes the corners to the corners.
template <class T>
void expect_plain_blend(const Shape& from, int32_t height, int32_t width) {
  const Tensor image = random_tensor<T>(from, 1, 0, 256);
  Tensor expected(DType::float32, {1, height, width, from[3]});
  for (int64_t i = 0; i < expected.size(); ++i) {
    const int64_t y = i / from[3] / width * (from[1] - 1);
    const int64_t x = i / from[3] % width * (from[2] - 1);
    double sum = 0;
    for (const int64_t row : {y / (height - 1), y / (height - 1) + 1}) {
      for (const int64_t column : {x / (width - 1), x / (width - 1) + 1}) {
        const int64_t weight =
            (height - 1 - std::abs(y - row * (height - 1))) * (width - 1 - std::abs(x - column * (width - 1)));
        if (weight > 0)
          sum += static_cast<double>(weight) *
                 static_cast<float>(image.values<T>()[(row * from[2] + column) * from[3] + i % from[3]]);
      }
    }
    expected.values<float>()[i] = static_cast<float>(sum / (height - 1) / (width - 1));
  }
  expect_op(named_op("ResizeBilinear", {{"align_corners", true}}), image, ints({height, width}), expected);
  expect_op(named_op("CropAndResize"), image, array_of({1, 4}, {0, 0, 1, 1}), ints({0}), ints({height, width}),
            expected);
}

TEST(ResizeBilinear, BlendsPixelsThatLieCloseOrFarApart) {
  for (const int64_t channels : {1, 3, 6}) {
    for (const int64_t width : {40, 501}) {
      expect_plain_blend<uint8_t>({1, 6, width, channels}, 9, 33);
      expect_plain_blend<float>({1, 6, width, channels}, 9, 33);
    }
    expect_plain_blend<uint16_t>({1, 6, 501, channels}, 3, 5);
    expect_plain_blend<Half>({1, 6, 501, channels}, 3, 5);
  }
}

TEST(CropAndResize, FillsWhatLiesOutsideTheImage) {
  const auto f = named_op("CropAndResize", {{"extrapolation_value", -1.0F}});
  expect_op(f, row({0, 12}), array_of({1, 4}, {0, 0.5, 0, 1.5}), ints({0}), ints({1, 3}), row({6, 12, -1}));
  expect_error<OutOfRange>(f, row({0, 12}), zeros<float>({1, 4}), ints({1}), ints({1, 3}), "box_ind");
}

TEST(CropAndResize, ThreadsShareTheRowsOfOneImagesGradient) {
  constexpr int side = 129;
  const Tensor ones = array_of({1, side, side, 1}, std::vector<float>(side * side, 1));
  expect_op(named_op("CropAndResizeGradImage", {{"T", DType::float32}}), ones, array_of({1, 4}, {0, 0, 1, 1}),
            ints({0}), ints({1, side, side, 1}), ones);
}

TEST(ScaleAndTranslate, AveragesWhatEachPixelCovers) {
  const auto halve = [](const char* kernel) {
    return [=](auto x) {
      const Scope scope = x.scope();
      return named_op("ScaleAndTranslate", {{"kernel_type", kernel}})(
          x, constant(scope, {1, 3}), constant(scope, {1.0F, 0.5F}), constant(scope, {0.0F, 0.0F}));
    };
  };
  expect_op(halve("box"), pixels({1, 1, 4, 1}, {1, 3, 5, 9}), row({2, 7, 0}));
  expect_error<InvalidArgument>(halve("round"), row({1}), "kernel_type");
  expect_gradient_matches_differences(halve("lanczos3"), random_tensor<float>({1, 2, 5, 5}));
}

/// The first two overlap by a half.
Tensor boxes() { return array_of({3, 4}, {0, 0, 1, 1, 1, 2, 0, 0, 5, 5, 6, 6}); }
Tensor scores() { return array_of({3}, {0.8, 0.9, 0.7}); }

TEST(NonMaxSuppression, DropsBoxesThatOverlapMoreThanTheThreshold) {
  const auto f = named_op("NonMaxSuppressionV2");
  expect_op(f, boxes(), scores(), scalar(5), scalar(0.4F), ints({1, 2}));
  expect_op(f, boxes(), scores(), scalar(2), scalar(0.5F), ints({1, 0}));
  expect_error<InvalidArgument>(f, boxes(), scores(), scalar(2), scalar(1.5F), "from 0 to 1");
}

TEST(NonMaxSuppression, ABoxMeetsEveryEarlierPick) {
  // Seventy boxes lie apart, and then come again with lower scores, of which many are equal.
  constexpr int count = 70;
  std::vector<float> corners;
  std::vector<float> ranks;
  for (int i = 0; i < 2 * count; ++i) {
    const auto left = static_cast<float>(i % count);
    corners.insert(corners.end(), {0, left, 1, left + 1});
    ranks.push_back(-std::floor(static_cast<float>(i) / 7));
  }
  std::vector<int32_t> kept(count);
  std::iota(kept.begin(), kept.end(), 0);
  expect_op(named_op("NonMaxSuppressionV2"), array_of({2 * count, 4}, corners), array_of({2 * count}, ranks),
            scalar(2 * count), scalar(0.5F), array_of<int32_t>({count}, kept));
}

TEST(NonMaxSuppression, TheSoftFormLowersScores) {
  expect_op(named_op("NonMaxSuppressionV5", {{"pad_to_max_output_size", true}}), boxes(), scores(), scalar(4),
            scalar(1.0F), scalar(0.0F), scalar(0.5F),
            Tensors{ints({1, 2, 0, 0}), array_of({4}, {0.9, 0.7, 0.8F * std::exp(-0.25F), 0}), scalar(3)});
}

TEST(CombinedNonMaxSuppression, KeepsClassesApart) {
  expect_op(named_op("CombinedNonMaxSuppression"), array_of({1, 2, 1, 4}, {0, 0, 1, 1, 0, 0, 1, 2}),
            array_of({1, 2, 2}, {0.5, 0.1, 0.4, 0.9}), scalar(2), scalar(3), scalar(0.3F), scalar(0.0F),
            Tensors{array_of({1, 3, 4}, {0, 0, 1, 1, 0, 0, 1, 1, 0, 0, 0, 0}), array_of({1, 3}, {0.9, 0.5, 0}),
                    array_of({1, 3}, {1, 0, 0}), ints({2})});
}

}  // namespace
}  // namespace runnel
