#include <algorithm>
#include <cmath>
#include <numeric>
#include <string>

#include "support/named_ops.h"

namespace runnel {
namespace {

using Tensors = std::vector<Tensor>;

Tensor ints(const Literal& values) { return tensor<int32_t>(values); }
Tensor singles(const Literal& values) { return tensor<float>(values); }
/// One grey image of one row.
Tensor line(const std::vector<float>& values) { return array_of({1, 1, std::ssize(values), 1}, values); }

Tensor run_eagerly(std::string_view name, const Tensors& inputs, const Attrs& attrs = {}) {
  std::vector<AnyOperand> operands;
  for (const Tensor& input : inputs) operands.push_back(constant(input));
  return apply_op(name, operands, attrs).outputs[0].tensor();
}

TEST(ResizeArea, WeighsPixelsByHowMuchIsCovered) {
  expect_op(named_op("ResizeArea"), line({0, 4, 8, 12}), ints({1, 3}), line({1, 6, 11}));
  expect_op(named_op("ResizeArea"), line({0, 4}), ints({1, 3}), line({0, 2, 4}));
}

TEST(ResizeBicubic, RepeatsTheEdgeOnlyWithoutHalfPixelCentres) {
  // Halfway between two pixels, the older cubic weighs the four around by -3, 19, 19 and -3 in 32.
  expect_op(named_op("ResizeBicubic"), line({0, 32}), ints({1, 4}), line({0, 16, 32, 35}));
  // At a quarter of a pixel beyond the edge, Keys's weighs the two that exist by 111 and -9.
  const Tensor centered = run_eagerly("ResizeBicubic", {line({0, 102}), ints({1, 4})}, {{"half_pixel_centers", true}});
  EXPECT_FLOAT_EQ(centered.values<float>()[0], -9);
}

TEST(ResizeBicubic, ReadsFarApartColumnsOfARamp) {
  // The cubic's weights are symmetric, so halfway between two pixels a ramp gives its own value.
  std::vector<float> ramp(500);
  std::iota(ramp.begin(), ramp.end(), 0.0F);
  expect_op(named_op("ResizeBicubic", {{"half_pixel_centers", true}}), line(ramp), ints({1, 5}),
            line({49.5, 149.5, 249.5, 349.5, 449.5}));
}

TEST(ResizeNearestNeighbor, CopiesPixelsOfAnyType) {
  const Tensor image = array_of<uint8_t>({1, 1, 2, 3}, {1, 2, 3, 4, 5, 6});
  expect_op(named_op("ResizeNearestNeighbor"), image, ints({2, 3}),
            array_of<uint8_t>({1, 2, 3, 3}, {1, 2, 3, 1, 2, 3, 4, 5, 6, 1, 2, 3, 1, 2, 3, 4, 5, 6}));
  expect_op(named_op("ResizeNearestNeighborGrad"), line({1, 2, 4}), ints({1, 2}), line({3, 4}));
}

TEST(RGBToHSV, IsUndoneByHSVToRGB) {
  expect_op(named_op("RGBToHSV"), singles({{0, 2, 2}, {1, 1, 1}, {4, 1, 4}}),
            singles({{0.5, 1.0, 2.0}, {0.0, 0.0, 1.0}, {5.0 / 6, 0.75, 4.0}}));
  const Tensor colors = random_tensor<double>({4099, 3}, 1, 0, 1);
  expect_near(run_eagerly("HSVToRGB", {run_eagerly("RGBToHSV", {colors})}), colors);
  expect_error<InvalidArgument>(named_op("RGBToHSV"), singles({1, 2}), "3 channels");
}

TEST(AdjustColors, TurnsHueAndScalesSaturationAndContrast) {
  const auto pixel = [](float red, float green, float blue) { return array_of({1, 1, 3}, {red, green, blue}); };
  expect_op(named_op("AdjustHue"), pixel(4, 2, 1), scalar(-2.0F / 3), pixel(1, 4, 2), Tolerance{.absolute = 1e-5});
  expect_op(named_op("AdjustSaturation"), pixel(4, 3, 2), scalar(0.5F), pixel(4, 3.5, 3));
  expect_op(named_op("AdjustSaturation"), pixel(4, 3, 2), scalar(9.0F), pixel(4, 2, 0));
  expect_op(named_op("AdjustContrastv2"), line({1, 2, 6}), scalar(2.0F), line({-1, 1, 9}));
}

TEST(ImageProjectiveTransform, FillsWhatLiesOutsideAsAsked) {
  const auto expect_shifted = [](const char* interpolation, const char* mode, float shift, const Tensor& expected) {
    expect_op(named_op("ImageProjectiveTransformV3", {{"interpolation", interpolation}, {"fill_mode", mode}}),
              line({1, 2, 3, 4}), array_of({1, 8}, {1, 0, shift, 0, 1, 0, 0, 0}), ints({1, 4}), scalar(9.0F), expected);
  };
  expect_shifted("NEAREST", "CONSTANT", -2, line({9, 9, 1, 2}));
  expect_shifted("NEAREST", "REFLECT", -2, line({2, 1, 1, 2}));
  expect_shifted("NEAREST", "WRAP", -2, line({3, 4, 1, 2}));
  expect_shifted("BILINEAR", "NEAREST", 1.5, line({2.5, 3.5, 4, 4}));
  expect_shifted("BILINEAR", "CONSTANT", 1.5, line({2.5, 3.5, 6.5, 9}));
  expect_shifted("BILINEAR", "REFLECT", NAN, line({9, 9, 9, 9}));
  expect_shifted("NEAREST", "CONSTANT", 1e30F, line({9, 9, 9, 9}));
}

TEST(DrawBoundingBoxes, LeavesOutSidesBeyondTheImage) {
  const Tensor box = array_of({1, 1, 4}, {0, 0.5, 1, 7});
  expect_op(named_op("DrawBoundingBoxes"), zeros<float>({1, 3, 3, 1}), box,
            array_of({1, 3, 3, 1}, {0, 1, 1, 0, 1, 0, 0, 1, 1}));
}

TEST(ExtractGlimpse, FillsWhatLiesOutsideWithNoiseInTheImagesRange) {
  const auto with_noise = [](const char* noise) {
    return Attrs{{"centered", false}, {"normalized", false}, {"uniform_noise", false}, {"noise", noise}};
  };
  const Tensor image = line({5, 6, 7});
  expect_op(named_op("ExtractGlimpseV2", with_noise("zero")), image, ints({1, 3}), singles({{0, 1}}), line({6, 7, 0}));
  for (const char* noise : {"uniform", "gaussian"}) {
    const Tensor glimpse =
        run_eagerly("ExtractGlimpseV2", {image, ints({9, 9}), singles({{99, 0}})}, with_noise(noise));
    const auto [low, high] = std::ranges::minmax(glimpse.values<float>());
    EXPECT_TRUE(low >= 5 && low < 6 && high > 6 && high <= 7) << glimpse;
  }
}

TEST(SampleDistortedBoundingBox, DrawsTheCropThatTensorFlowDoes) {
  const auto f = named_op("StatelessSampleDistortedBoundingBox");
  const Tensor size = ints({444, 369, 3});
  expect_op(f, size, array_of({1, 1, 4}, {0, 0, 1, 1}), scalar(0.0F), ints({0, 5}),
            Tensors{ints({113, 26, 0}), ints({305, 327, -1}),
                    array_of({1, 1, 4}, {113 / 444.0F, 26 / 369.0F, 418 / 444.0F, 353 / 369.0F})});
  expect_error<InvalidArgument>(f, size, zeros<float>({1, 0, 4}), scalar(0.0F), ints({0, 5}), "no bounding boxes");
}

TEST(RandomCrop, FollowsTensorFlowsStream) {
  Tensor image(DType::int32, {9, 8, 2});
  std::iota(image.values<int32_t>().begin(), image.values<int32_t>().end(), 0);
  Eager eager;
  const auto corner = [&] {
    const Results crop =
        apply_op("RandomCrop", {constant(eager, image), constant<int64_t>(eager, {7, 4})}, {{"seed", 3}, {"seed2", 2}});
    return crop.outputs[0].tensor().values<int32_t>()[0];
  };
  EXPECT_EQ(corner(), 18);
  EXPECT_EQ(corner(), 32);
}

TEST(GenerateBoundingBoxProposals, MovesClipsFiltersAndThinsTheAnchors) {
  // The second overlaps the first, the third is too thin, and the fourth moves right by half and doubles in height.
  const Tensor anchors = array_of({1, 2, 8}, {0, 0, 4, 4, 0, 0, 4, 5, 6, 0, 7, 9, 4, 4, 8, 8});
  const Tensor deltas = array_of({1, 1, 2, 8}, {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0.5, std::log(2.0F), 0});
  const Tensor scores = array_of({1, 1, 2, 2}, {3, 2, 9, 1});
  const auto expect_proposals = [&](int32_t considered, const Tensor& regions, const Tensor& kept_scores) {
    expect_op(named_op("GenerateBoundingBoxProposals", {{"post_nms_topn", 3}}), scores, deltas,
              singles({{20, 9, 2, 0, 0}}), anchors, scalar(0.7F), scalar(considered), scalar(1.0F),
              Tensors{regions, kept_scores});
  };
  expect_proposals(9, singles({{{0, 0, 4, 4}, {2, 6, 10, 9}, {0, 0, 0, 0}}}), singles({{3, 1, 0}}));
  expect_proposals(3, singles({{{0, 0, 4, 4}, {0, 0, 0, 0}, {0, 0, 0, 0}}}), singles({{3, 0, 0}}));
}

TEST(EncodePng, LosesNothing) {
  for (const DType dtype : {DType::uint8, DType::uint16}) {
    for (const int64_t channels : {1, 2, 3, 4}) {
      const Tensor images = random_tensor(dtype, {2, 3, 5, channels}, 1, 0, dtype == DType::uint8 ? 256 : 65536);
      const Tensor last_file = run_eagerly("EncodePng", {images}).view(1, {});
      expect_near(run_eagerly("DecodePng", {last_file}, {{"dtype", dtype}}),
                  images.rows(1, 2).reshaped({3, 5, channels}));
    }
  }
  expect_error<InvalidArgument>(named_op("EncodePng"), zeros<uint8_t>({1, 1, 5}), "from 1 to 4");
}

TEST(DecodeAndCropJpeg, GivesThatPartOfTheWholeImage) {
  const Tensor file =
      run_eagerly("EncodeJpeg", {random_tensor<uint8_t>({50, 70, 3}, 1, 0, 256)}, {{"chroma_downsampling", false}});
  const Tensor whole = run_eagerly("DecodeJpeg", {file});
  for (const auto [top, left, height, width] : {std::array{0, 0, 50, 70}, {17, 35, 20, 9}, {49, 69, 1, 1}}) {
    expect_op(named_op("DecodeAndCropJpeg"), file, ints({top, left, height, width}),
              run_eagerly("Slice", {whole, ints({top, left, 0}), ints({height, width, 3})}));
  }
  expect_error<InvalidArgument>(named_op("DecodeAndCropJpeg"), file, ints({49, 0, 2, 1}), "does not lie in");
}

TEST(EncodeJpeg, WritesAFileThatDecodes) {
  const Tensor grey = array_of<uint8_t>({9, 20, 3}, std::vector<uint8_t>(540, 90));
  const Tensor file = run_eagerly("EncodeJpeg", {grey}, {{"progressive", true}, {"xmp_metadata", "<note/>"}});
  expect_near(run_eagerly("DecodeJpeg", {file}), grey);
  expect_op(named_op("ExtractJpegShape"), file, ints({9, 20, 3}));
  EXPECT_NE(file.item<std::string>().find("<note/>"), std::string::npos);
  expect_error<InvalidArgument>(named_op("EncodeJpeg", {{"format", "grayscale"}}), grey, "does not suit");
  expect_error<InvalidArgument>(named_op("EncodeJpegVariableQuality"), grey, scalar(101), "from 0 to 100");
  expect_error<Internal>(named_op("EncodeJpeg"), zeros<uint8_t>({0, 2, 1}), "cannot be encoded");
}

}  // namespace
}  // namespace runnel
