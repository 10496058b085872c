#include <algorithm>
#include <cmath>
#include <vector>

#include "support/named_ops.h"

namespace runnel {
namespace {

Tensor number(int64_t value) { return scalar(value); }

Tensor scattered(const Shape& shape) {
  Tensor values(DType::float32, shape);
  for (int64_t i = 0; i < values.size(); ++i) values.values<float>()[i] = static_cast<float>(i * 37 % 23);
  return values;
}

TEST(KmeansPlusPlusInitialization, PicksWhatTensorFlowPicks) {
  const auto check = [](int64_t retries, const Literal& expected) {
    expect_op(named_op("KmeansPlusPlusInitialization"), scattered({20, 2}), number(4), number(7), number(retries),
              tensor<float>(expected));
  };
  check(0, {{16, 7}, {7, 21}, {11, 2}, {2, 16}});
  check(2, {{15, 6}, {3, 17}, {22, 13}, {9, 0}});
  check(-1, {{15, 6}, {4, 18}, {20, 11}, {12, 3}});
}

TEST(KmeansPlusPlusInitialization, FinishesWhenPointsCoincide) {
  const auto f = named_op("KmeansPlusPlusInitialization");
  expect_op(f, zeros<float>({5, 2}), number(5), number(1), number(20), zeros<float>({5, 2}));
  const Tensor unknowns = tensor<float>({NAN, NAN}, {2, 1});
  expect_op(f, unknowns, number(2), number(1), number(0), unknowns);
  expect_error<InvalidArgument>(f, zeros<float>({5, 2}), number(6), number(1), number(0), "num_to_sample is 6");
}

TEST(KMC2ChainInitialization, EndsWhereTensorFlowsChainEnds) {
  const auto f = named_op("KMC2ChainInitialization");
  expect_op(f, scattered({40}), number(0), number(36));
  expect_op(f, scattered({40}), number(1), number(39));
  expect_error<InvalidArgument>(f, zeros<float>({0}), number(0), "at least one");
}

TEST(NearestNeighbors, AgreesWithSortingAllDistances) {
  constexpr int64_t count = 200;
  constexpr int64_t width = 5;
  const Tensor points = scattered({count, width});
  // Small whole numbers make the distances exact, and many of them equal.
  const Tensor centers = cast<float>(constant(random_tensor<int32_t>({300, width}, 1, 0, 8))).tensor();
  for (const int64_t k : {1, 7, 280}) {
    std::vector<int64_t> indices;
    std::vector<float> distances;
    for (int64_t point = 0; point < count; ++point) {
      std::vector<std::pair<float, int64_t>> all(centers.shape()[0]);
      for (int64_t i = 0; i < centers.size(); ++i) {
        const float difference = points.values<float>()[point * width + i % width] - centers.values<float>()[i];
        all[i / width] = {all[i / width].first + difference * difference, i / width};
      }
      std::ranges::sort(all);
      for (const auto& [distance, center] : std::span(all).first(k)) {
        indices.push_back(center);
        distances.push_back(distance);
      }
    }
    const auto found = named_op("NearestNeighbors")(constant(points), constant(centers), constant(number(k)));
    expect_near(found[0], Tensor::from<int64_t>(indices, {count, k}));
    expect_near(found[1], Tensor::from<float>(distances, {count, k}));
  }
}

TEST(NearestNeighbors, GivesNoMoreThanThereAreWithNaNLast) {
  const auto f = named_op("NearestNeighbors");
  const Tensor centers = tensor<float>({NAN, 3, -1}, {3, 1});
  const Tensor origin = zeros<float>({1, 1});
  expect_op(f, origin, centers, number(9),
            std::vector{tensor<int64_t>({2, 1, 0}, {1, 3}), tensor<float>({1, 9, NAN}, {1, 3})});
  expect_op(f, origin, centers, number(1), std::vector{tensor<int64_t>({2}, {1, 1}), tensor<float>({1}, {1, 1})});
  expect_op(f, origin, centers, number(0), std::vector{zeros<int64_t>({1, 0}), zeros<float>({1, 0})});
  expect_error<InvalidArgument>(f, origin, centers, number(-1), "must not be negative");
  expect_error<InvalidArgument>(f, zeros<float>({1, 2}), centers, number(1), "same number of columns");
}

}  // namespace
}  // namespace runnel
