#include "support/op_testing.h"

namespace runnel {
namespace {

Tensor shaped(const Shape& shape, const std::vector<float>& values) { return Tensor::from<float>(values, shape); }
Tensor ones(const Shape& shape) { return shaped(shape, std::vector<float>(shape.size(), 1)); }
Tensor one_to_nine() { return shaped({1, 3, 3, 1}, {1, 2, 3, 4, 5, 6, 7, 8, 9}); }

auto convolution(const nn::Conv2DAttrs& attrs) {
  return [attrs](auto x, auto w) { return nn::conv2d(x, w, attrs); };
}

TEST(Conv2D, SamePaddingPutsTheOddPixelLast) {
  expect_op(convolution({.strides = {1, 1, 1, 1}, .padding = "VALID"}), one_to_nine(), ones({2, 2, 1, 1}),
            shaped({1, 2, 2, 1}, {12, 16, 24, 28}));
  expect_op(convolution({.strides = {1, 2, 2, 1}, .padding = "SAME"}), one_to_nine(), ones({2, 2, 1, 1}),
            shaped({1, 2, 2, 1}, {12, 9, 15, 9}));
}

TEST(Conv2D, TakesExplicitPaddingAndDilation) {
  expect_op(convolution({.strides = {1, 1, 1, 1},
                         .padding = "EXPLICIT",
                         .explicit_paddings = {0, 0, 1, 0, 0, 0, 0, 0},
                         .dilations = {1, 2, 2, 1}}),
            one_to_nine(), ones({2, 2, 1, 1}), shaped({1, 2, 1, 1}, {10, 20}));
}

TEST(Conv2D, GroupsChannelsInEitherLayout) {
  const Tensor x = shaped({1, 2, 1, 2}, {1, 2, 3, 4});
  const Tensor filter = shaped({1, 1, 1, 2}, {10, 100});
  expect_op(convolution({.strides = {1, 1, 1, 1}, .padding = "VALID"}), x, filter,
            shaped({1, 2, 1, 2}, {10, 200, 30, 400}));
  expect_op(convolution({.strides = {1, 1, 1, 1}, .padding = "VALID", .data_format = "NCHW"}), x, filter,
            shaped({1, 2, 1, 2}, {10, 20, 300, 400}));
}

TEST(DepthwiseConv2D, GivesEachChannelItsOwnOutputs) {
  const auto f = [](auto x, auto w) {
    return nn::depthwise_conv2d_native(x, w, {.strides = {1, 1, 1, 1}, .padding = "SAME"});
  };
  expect_op(f, shaped({1, 1, 1, 2}, {1, 10}), shaped({1, 1, 2, 2}, {1, 2, 3, 4}), shaped({1, 1, 1, 4}, {1, 2, 30, 40}));
  expect_error<InvalidArgument>(f, ones({1, 1, 1, 4}), ones({1, 1, 2, 2}), "4 channels");
}

TEST(Conv2D, EmptyImagesGiveEmptyResults) {
  const auto f = convolution({.strides = {1, 1, 1, 1}, .padding = "VALID"});
  expect_op(f, ones({0, 3, 3, 2}), ones({2, 2, 2, 5}), ones({0, 2, 2, 5}));
  expect_op(f, ones({1, 0, 4, 1}), ones({1, 3, 1, 1}), ones({1, 0, 2, 1}));
}

TEST(Conv2D, RejectsWhatDoesNotFit) {
  const auto f = convolution({.strides = {1, 1, 1, 1}, .padding = "VALID"});
  expect_error<InvalidArgument>(f, ones({1, 3, 3, 4}), ones({1, 1, 3, 2}), "not a multiple of the 3");
  expect_error<InvalidArgument>(f, ones({1, 3, 3, 4}), ones({1, 1, 2, 3}), "2 groups");
  expect_error<InvalidArgument>(f, ones({1, 1, 3, 1}), ones({3, 3, 1, 1}), "does not fit the height");
  expect_error<InvalidArgument>(f, ones({1, 3, 3, 1}), ones({0, 3, 1, 1}), "at least 1");
  const Tensor x = one_to_nine();
  const Tensor w = ones({1, 1, 1, 1});
  expect_error<InvalidArgument>(convolution({.strides = {1, 0, 1, 1}, .padding = "SAME"}), x, w, "strides");
  expect_error<InvalidArgument>(convolution({.strides = {1, 1, 1, 1}, .padding = "EXPLICIT"}), x, w, "8 numbers");
  expect_error<Unimplemented>(convolution({.strides = {2, 1, 1, 1}, .padding = "SAME"}), x, w, "the batch");
}

TEST(Conv2DBackpropInput, TakesTwoSizesOrFour) {
  const auto f = [](auto sizes, auto w, auto dy) {
    return nn::conv2d_backprop_input_v1(sizes, w, dy, {.strides = {1, 1, 1, 1}, .padding = "VALID"});
  };
  const Tensor overlaps = shaped({1, 3, 3, 1}, {1, 2, 1, 2, 4, 2, 1, 2, 1});
  expect_op(f, tensor<int32_t>({1, 3, 3, 1}), ones({2, 2, 1, 1}), ones({1, 2, 2, 1}), overlaps);
  expect_op(f, tensor<int32_t>({3, 3}), ones({2, 2, 1, 1}), ones({1, 2, 2, 1}), overlaps);
  expect_error<InvalidArgument>(f, tensor<int32_t>({1, 4, 3, 1}), ones({2, 2, 1, 1}), ones({1, 2, 2, 1}),
                                "out_backprop");
}

TEST(Conv2D, GradientsMatchDifferences) {
  const Tensor filter = random_tensor<double>({2, 3, 1, 4}, 2);
  expect_gradient_matches_differences(
      convolution({.strides = {1, 2, 1, 1}, .padding = "SAME", .dilations = {1, 1, 2, 1}}),
      random_tensor<double>({1, 4, 3, 2}), filter);
  expect_gradient_matches_differences(convolution({.strides = {1, 1, 1, 2},
                                                   .padding = "EXPLICIT",
                                                   .explicit_paddings = {0, 0, 0, 0, 1, 0, 2, 1},
                                                   .data_format = "NCHW"}),
                                      random_tensor<double>({1, 2, 3, 4}), filter);
}

TEST(Conv2D, GradientsOfItsGradientsMatchDifferences) {
  const Tensor dy = random_tensor<double>({1, 2, 2, 3}, 3);
  expect_gradient_matches_differences(
      [](auto w, auto g) {
        return nn::conv2d_backprop_input_v1({1, 3, 4, 2}, w, g, {.strides = {1, 2, 2, 1}, .padding = "SAME"});
      },
      random_tensor<double>({2, 2, 2, 3}), dy);
  expect_gradient_matches_differences(
      [](auto x, auto g) {
        return nn::conv2d_backprop_filter_v1(x, {2, 2, 2, 3}, g, {.strides = {1, 2, 2, 1}, .padding = "SAME"});
      },
      random_tensor<double>({1, 3, 4, 2}), dy);
}

}  // namespace
}  // namespace runnel
