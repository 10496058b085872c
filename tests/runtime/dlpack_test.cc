#include "runnel/runtime/dlpack.h"

#include <dlpack/dlpack.h>

#include "runtime/plan_testing.h"

namespace runnel {
namespace {

/// Six numbers that another library lends as a matrix.
struct Foreign {
  std::array<float, 6> elements{1, 2, 3, 4, 5, 6};
  std::array<int64_t, 2> sizes{2, 3};
  int returns = 0;
  DLManagedTensor managed{{elements.data(), {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, sizes.data()},
                          &returns,
                          [](DLManagedTensor* self) { ++*static_cast<int*>(self->manager_ctx); }};
};

TEST(Dlpack, EveryTypeComesBackWithNoCopy) {
  using enum DType;
  Eager eager;
  for (const DType dtype : {boolean, int8, int16, int32, int64, uint8, uint16, uint32, uint64, float16, bfloat16,
                            float32, float64, complex64, complex128}) {
    for (const Shape& shape : {Shape{}, Shape{2, 1, 3}}) {
      const Tensor value = random_tensor(dtype, shape, 1);
      const AnyOperand back = from_dlpack(eager, to_dlpack(eager.constant(value)));
      expect_near(back, value, Tolerance{});
      EXPECT_EQ(back.tensor().data(), value.data());
    }
  }
  expect_near(from_dlpack(eager, to_dlpack(eager.constant(zeros<float>({0, 2})))), zeros<float>({0, 2}));
  expect_throws([&] { to_dlpack(constant(eager, "text")); }, "DLPack has no type for string");
}

TEST(Dlpack, MemoryIsReturnedOnceWhenTheLastUserHasGone) {
  Eager eager;
  Foreign foreign;
  Tensor kept = from_dlpack(eager, &foreign.managed).tensor();
  EXPECT_EQ(foreign.returns, 0);
  kept.reset();
  EXPECT_EQ(foreign.returns, 1);
}

TEST(Dlpack, StridesAndOffsetsAreFollowed) {
  Eager eager;
  Foreign foreign;
  std::array<int64_t, 2> strides{-1, 2};
  foreign.managed.dl_tensor.strides = strides.data();
  foreign.managed.dl_tensor.byte_offset = sizeof(float);
  expect_near(from_dlpack(eager, &foreign.managed), tensor<float>({{2, 4, 6}, {1, 3, 5}}));
  EXPECT_EQ(foreign.returns, 1);
}

TEST(Dlpack, WhatIsRefusedStaysTheCallers) {
  Eager eager;
  const auto expect_refused = [&](void (*spoil)(DLTensor&), std::string_view text) {
    Foreign foreign;
    spoil(foreign.managed.dl_tensor);
    expect_throws([&] { from_dlpack(eager, &foreign.managed); }, text);
    EXPECT_EQ(foreign.returns, 0);
  };
  expect_refused([](DLTensor& t) { t.dtype.lanes = 4; }, "no type for DLPack's code 2 with 32 bits and 4 lanes");
  expect_refused([](DLTensor& t) { t.ndim = -1; }, "has -1 axes");
  expect_refused([](DLTensor& t) { t.shape[0] = -1; }, "negative size");
  expect_refused([](DLTensor& t) { t.data = nullptr; }, "null data");
  expect_refused([](DLTensor& t) { t.byte_offset = 1; }, "not aligned");
  expect_refused([](DLTensor& t) { t.device.device_type = kDLROCM; }, "device of type 10");
  Graph graph;
  expect_throws([&] { from_dlpack(graph, nullptr); }, "needs an Eager");
  expect_throws([&] { from_dlpack(eager, nullptr); }, "is null");
}

}  // namespace
}  // namespace runnel
