#include "runnel/tensor/tensor.h"

#include <gmock/gmock.h>

#include <array>

namespace runnel {
namespace {

TEST(Shape, CombinesPartialKnowledge) {
  EXPECT_EQ(to_string(merge({2, unknown}, {unknown, unknown})), "[2, ?]");
  EXPECT_EQ(relax({2, 3}, {2, 4}), (Shape{2, unknown}));
  EXPECT_EQ(broadcast({unknown, 1, unknown}, {5, 1, 4, 3}), (Shape{5, unknown, 4, 3}));
  EXPECT_EQ(broadcast({0}, {unknown}), Shape{0});
  EXPECT_THROW(broadcast({2}, {3}), InvalidArgument);
  EXPECT_THROW(merge({2}, {2, 1}), InvalidArgument);
}

TEST(Shape, KeepsHighRanksThroughCopiesAndMoves) {
  const Shape high{1, 2, 3, 4, 5, 6, 7, 8};
  Shape shape{9};
  shape = high;
  EXPECT_EQ(shape, high);
  shape = Shape{9};
  EXPECT_EQ(shape.size(), 9);
  EXPECT_EQ(concatenate(high, high)[-1], 8);
}

TEST(Tensor, WrapsMemoryWithoutCopyingUntilItIsRetained) {
  std::array<float, 4> memory{1, 2, 3, 4};
  const Tensor wrapped = Tensor::wrap(std::span(memory), {2, 2});
  const Tensor kept = wrapped.rows(1, 2).retained();
  memory[2] = 9;
  EXPECT_EQ(to_string(wrapped), "float32[2, 2] {1, 2, 9, 4}");
  EXPECT_EQ(to_string(kept), "float32[1, 2] {3, 4}");
  EXPECT_FALSE(wrapped.is_unique());
  EXPECT_TRUE(kept.is_unique());
}

TEST(Tensor, OwnsMemoryThatItAdopts) {
  int32_t memory = 0;
  int releases = 0;
  Tensor adopted = Tensor::adopt(DType::int32, {}, &memory, [&] { ++releases; });
  EXPECT_TRUE(adopted.is_unique());
  EXPECT_EQ(adopted.retained().data(), &memory);
  adopted.reset();
  EXPECT_EQ(releases, 1);
}

TEST(Tensor, ReleasesForeignMemoryWithItsLastView) {
  int32_t memory = 0;
  int releases = 0;
  Tensor view = Tensor::wrap(DType::int32, {}, &memory, [&] { ++releases; }).reshaped({1});
  EXPECT_EQ(releases, 0);
  view.reset();
  EXPECT_EQ(releases, 1);
}

TEST(Tensor, RefusesImpossibleShapesAndWrongTypes) {
  EXPECT_THROW(Tensor(DType::float32, {unknown}), InvalidArgument);
  EXPECT_THROW(Tensor(DType::float32, {int64_t{1} << 40, int64_t{1} << 40}), InvalidArgument);
  EXPECT_THROW(Tensor(DType::float32, {int64_t{1} << 50}), ResourceExhausted);
  EXPECT_THROW(scalar(1.0F).values<double>(), InvalidArgument);
}

}  // namespace
}  // namespace runnel
