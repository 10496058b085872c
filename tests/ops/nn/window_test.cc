#include <algorithm>
#include <cmath>

#include "by_name.h"

namespace runnel {
namespace {

Tensor permuted(const Tensor& x, const Literal& order) { return run_op("Transpose", {x, tensor<int32_t>(order)})[0]; }
Tensor channels_first(const Tensor& volumes) { return permuted(volumes, {0, 4, 1, 2, 3}); }

TEST(Volumes, GiveTheSameWithTheirChannelsFirst) {
  const Tensor x = random_tensor<float>({2, 3, 4, 5, 3});
  const Tensor filter = random_tensor<float>({2, 2, 3, 3, 4});
  Attrs last{{"strides", Ints{1, 1, 2, 3, 1}}, {"padding", "SAME"}};
  Attrs first{{"strides", Ints{1, 1, 1, 2, 3}}, {"padding", "SAME"}, {"data_format", "NCDHW"}};
  expect_op(by_name("Conv3D", first), channels_first(x), filter,
            channels_first(run_op("Conv3D", {x, filter}, last)[0]));
  last.set("ksize", Ints{1, 2, 3, 2, 1});
  first.set("ksize", Ints{1, 1, 2, 3, 2});
  for (const char* name : {"MaxPool3D", "AvgPool3D"}) {
    expect_op(by_name(name, first), channels_first(x), channels_first(run_op(name, {x}, last)[0]));
  }
}

TEST(Conv, TakesOneSpatialAxisGroupsAndSeveralBatchAxes) {
  const Attrs attrs{{"strides", Ints{1, 1, 1}},
                    {"padding", "VALID"},
                    {"data_format", "CHANNELS_FIRST"},
                    {"batch_dims", 2},
                    {"groups", 2}};
  const Tensor filter = floats_of({2, 1, 2}, {1, 10, 2, 20});
  expect_op(by_name("Conv", attrs), floats_of({1, 1, 2, 3}, {1, 2, 3, 4, 5, 6}), filter,
            floats_of({1, 1, 2, 2}, {5, 8, 140, 170}));
  expect_error<InvalidArgument>(by_name("Conv", attrs), zeros<float>({1, 1, 3, 3}), filter, "each of 2 groups");
}

TEST(Conv2DBackprop, SecondVersionsTakeTensorsForSizes) {
  const Attrs attrs{{"strides", Ints{1, 1, 1, 1}}, {"padding", "VALID"}};
  const Tensor x = floats_of({1, 1, 3, 1}, {1, 2, 3});
  const Tensor filter = floats_of({1, 2, 1, 1}, {4, 5});
  const Tensor dy = floats_of({1, 1, 2, 1}, {1, 10});
  expect_op(by_name("Conv2DBackpropInputV2", attrs), x, filter, dy, floats_of({1, 1, 3, 1}, {4, 45, 50}));
  expect_op(by_name("Conv2DBackpropFilterV2", attrs), x, filter, dy, floats_of({1, 2, 1, 1}, {21, 32}));
}

TEST(FusedConv2D, ResizesAndMirrorsFirst) {
  const Attrs attrs{{"strides", Ints{1, 1, 1, 1}}, {"padding", "VALID"}, {"mode", "REFLECT"}};
  const Tensor x = floats_of({1, 1, 2, 1}, {2, 6});
  const Tensor doubling = floats_of({1, 1, 1, 1}, {2});
  const Tensor paddings = tensor<int32_t>({{0, 0}, {0, 0}, {1, 0}, {0, 0}});
  expect_op(by_name("FusedPadConv2D", attrs), x, paddings, doubling, floats_of({1, 1, 3, 1}, {12, 4, 12}));
  expect_op(by_name("FusedResizeAndPadConv2D", attrs), x, tensor<int32_t>({1, 4}), paddings, doubling,
            floats_of({1, 1, 5, 1}, {8, 4, 8, 12, 12}));
  expect_error<InvalidArgument>(by_name("FusedPadConv2D", attrs), floats_of({1, 1, 1, 1}, {2}), paddings, doubling,
                                "to mirror");
}

TEST(MaxPool, TakesChannelsInBlocksOfFour) {
  const Tensor x = random_tensor<float>({2, 3, 4, 5, 4});
  const Attrs last{{"ksize", Ints{1, 2, 3, 1}}, {"strides", Ints{1, 2, 1, 1}}, {"padding", "VALID"}};
  const Attrs blocks{
      {"ksize", Ints{1, 1, 2, 3}}, {"strides", Ints{1, 1, 2, 1}}, {"padding", "VALID"}, {"data_format", "NCHW_VECT_C"}};
  expect_op(by_name("MaxPool", blocks), x,
            run_op("MaxPool", {x.reshaped({6, 4, 5, 4})}, last)[0].reshaped({2, 3, 2, 3, 4}));
}

TEST(MaxPool3DGrad, GivesTheWholeGradientToEachOfEqualMaxima) {
  const Attrs attrs{{"ksize", Ints{1, 3, 1, 1, 1}}, {"strides", Ints{1, 1, 1, 1, 1}}, {"padding", "VALID"}};
  expect_op(by_name("MaxPool3DGrad", attrs), floats_of({1, 3, 1, 1, 1}, {2, 1, 2}), floats_of({1, 1, 1, 1, 1}, {2}),
            floats_of({1, 1, 1, 1, 1}, {7}), floats_of({1, 3, 1, 1, 1}, {7, 0, 7}));
}

TEST(MaxPoolWithArgmax, RecordsPlacesThatItsGradientsUse) {
  const Attrs attrs{{"ksize", Ints{1, 1, 2, 1}}, {"strides", Ints{1, 1, 1, 1}}, {"padding", "VALID"}};
  const Tensor x = floats_of({2, 1, 3, 1}, {1, 5, 2, 7, 7, 9});
  const Tensor y = floats_of({2, 1, 2, 1}, {5, 5, 7, 9});
  const Tensor places = tensor<int64_t>({1, 1, 0, 2}).reshaped(y.shape());
  expect_op(by_name("MaxPoolWithArgmax", attrs, 2), x, Expected{y, places});
  expect_op(by_name("MaxPoolGradWithArgmax", attrs), x, y, places, floats_of(x.shape(), {0, 10, 0, 7, 0, 9}));
  const auto grad_grad = by_name("MaxPoolGradGradWithArgmax", attrs);
  expect_op(grad_grad, x, floats_of(x.shape(), {1, 2, 3, 4, 5, 6}), places, floats_of(y.shape(), {2, 2, 4, 6}));
  expect_error<InvalidArgument>(grad_grad, x, x, tensor<int64_t>({1, 1, 3, 5}).reshaped(y.shape()), "from 0 to 2");
}

TEST(MaxPoolWithArgmax, AgreesWithMaxPoolOverManyChannels) {
  const Attrs attrs{{"ksize", Ints{1, 3, 2, 1}}, {"strides", Ints{1, 2, 1, 1}}, {"padding", "SAME"}};
  const Tensor x = random_tensor<float>({2, 5, 3, 131});
  const std::vector<Tensor> found = run_op("MaxPoolWithArgmax", {x}, attrs);
  expect_near(found[0], run_op("MaxPool", {x}, attrs)[0]);
  expect_near(run_op("MaxPoolGradGradWithArgmax", {x, x, found[1]}, attrs)[0], found[0]);
}

TEST(FractionalPool, DrawsTheBordersThatTensorFlowDoes) {
  const Tensor columns = tensor<int64_t>({0, 2, 4, 6, 8, 10, 11, 13});
  for (const bool spaced : {false, true}) {
    const Attrs attrs{{"pooling_ratio", std::vector<float>{1, 1.44F, 1.73F, 1}},
                      {"deterministic", true},
                      {"pseudo_random", spaced},
                      {"seed", 7},
                      {"seed2", 11}};
    const Tensor rows = spaced ? tensor<int64_t>({0, 1, 3, 5, 6, 8, 10}) : tensor<int64_t>({0, 1, 3, 5, 7, 9, 10});
    expect_op(by_name("FractionalMaxPool", attrs, 3), zeros<float>({1, 10, 13, 1}),
              Expected{zeros<float>({1, 6, 7, 1}), rows, columns});
  }
}

TEST(FractionalPool, OverlappingCellsShareTheirBorder) {
  const Attrs attrs{{"pooling_ratio", std::vector<float>{1, 1, 2, 1}}, {"overlapping", true}};
  const Tensor x = floats_of({1, 1, 4, 1}, {1, 2, 6, 4});
  expect_op(by_name("FractionalMaxPool", attrs), x, floats_of({1, 1, 2, 1}, {6, 6}));
  expect_op(by_name("FractionalAvgPool", attrs), x, floats_of({1, 1, 2, 1}, {3, 5}));
  expect_error<InvalidArgument>(by_name("FractionalAvgPool", attrs), zeros<float>({1, 1, 1, 1}), "smaller than");
}

TEST(FractionalPool, AveragesIntegersExactly) {
  const auto average = by_name("FractionalAvgPool", {{"pooling_ratio", std::vector<float>{1, 1, 2, 1}}});
  constexpr int64_t odd = (int64_t{1} << 53) + 1;
  expect_op(average, Tensor::from<int64_t>(std::array<int64_t, 4>{odd, odd, -3, -4}, {1, 1, 4, 1}),
            Tensor::from<int64_t>(std::array<int64_t, 2>{odd, -3}, {1, 1, 2, 1}));
  expect_op(average, tensor<int32_t>({1, 2, -3, -4}).reshaped({1, 1, 4, 1}),
            tensor<int32_t>({1, -3}).reshaped({1, 1, 2, 1}));
}

TEST(Dilation2D, AddsTheFilterAndLeavesOutThePadding) {
  const auto dilate =
      by_name("Dilation2D", {{"strides", Ints{1, 1, 1, 1}}, {"rates", Ints{1, 1, 2, 1}}, {"padding", "SAME"}});
  expect_op(dilate, floats_of({1, 1, 4, 1}, {-9, -1, -8, -7}), floats_of({1, 2, 1}, {0, -2}),
            floats_of({1, 1, 4, 1}, {-3, -9, -1, -8}));
  expect_op(dilate, zeros<float>({0, 1, 4, 1}), zeros<float>({1, 2, 1}), zeros<float>({0, 1, 4, 1}));
}

TEST(LRN, DividesByTheNeighbouringChannels) {
  const auto normalize = by_name("LRN", {{"depth_radius", 1}, {"bias", 0.0F}});
  expect_op(normalize, floats_of({1, 1, 1, 4}, {3, 4, 0, 2}), floats_of({1, 1, 1, 4}, {0.6, 0.8, 0, 1}));
  expect_op(normalize, zeros<float>({1, 1, 2, 0}), zeros<float>({1, 1, 2, 0}));
}

TEST(NthElement, AgreesWithSorting) {
  for (const double spread : {3.0, 1e6}) {
    const Tensor x = random_tensor<int32_t>({101}, 1, -spread, spread);
    std::vector<int32_t> sorted(x.values<int32_t>().begin(), x.values<int32_t>().end());
    std::ranges::sort(sorted);
    for (int32_t n = 0; n < x.size(); ++n)
      EXPECT_EQ(run_op("NthElement", {x, scalar(n)})[0].item<int32_t>(), sorted[n]);
  }
  expect_op(by_name("NthElement", {{"reverse", true}}), tensor<float>({1, std::nan(""), 3, 2}), scalar(1),
            scalar(3.0F));
  expect_error<InvalidArgument>(by_name("NthElement"), zeros<float>({2}), scalar(2), "n is 2");
}

TEST(ApproxTopK, FindsTheSmallestAlongAnyAxis) {
  expect_op(by_name("ApproxTopK", {{"k", 2}, {"reduction_dimension", 0}, {"is_max_k", false}}, 2),
            tensor<float>({{3, 1}, {1, 5}, {2, 4}}),
            Expected{tensor<float>({{1, 1}, {2, 4}}), tensor<int32_t>({{1, 0}, {2, 2}})});
}

TEST(InTopK, FavoursTiesAndRefusesWhatIsNotFinite) {
  expect_op(by_name("InTopK", {{"k", 1}}), tensor<float>({{2, 2}, {1, 2}, {1, std::nan("")}, {1, 2}}),
            tensor<int32_t>({1, 0, 0, 2}), tensor<bool>({true, false, false, false}));
}

TEST(IsotonicRegression, PoolsWhatRises) {
  expect_op(by_name("IsotonicRegression", {}, 2), tensor<float>({{5, 2, 1, 6, 0}}),
            Expected{tensor<float>({{5, 3, 3, 3, 0}}), tensor<int32_t>({{0, 1, 1, 1, 2}})});
}

TEST(DataFormat, MovesAxesAndTheirValues) {
  expect_op(by_name("DataFormatDimMap"), tensor<int32_t>({0, 1, -1}), tensor<int32_t>({0, 2, 1}));
  expect_op(by_name("DataFormatVecPermute"), tensor<int64_t>({1, 2, 3, 4}), tensor<int64_t>({1, 4, 2, 3}));
  expect_error<InvalidArgument>(by_name("DataFormatVecPermute"), tensor<int64_t>({1, 2, 3}), "3 rows");
}

}  // namespace
}  // namespace runnel
