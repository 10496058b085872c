#include "runnel/compute/strided_copy.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <string>

#include "runnel/compute/instruction_set.h"
#include "runnel/compute/step.h"
#include "runnel/tensor/tensor.h"

namespace runnel {
namespace {

constexpr std::array one_of_each_width{DType::uint8,   DType::float16,    DType::float32,
                                       DType::float64, DType::complex128, DType::string};

Tensor noise(DType dtype, int64_t size, uint32_t seed) {
  std::minstd_rand random(seed);
  Tensor tensor(dtype, {size});
  if (dtype == DType::string) {
    for (std::string& text : tensor.values<std::string>()) text = std::to_string(random());
  } else {
    for (std::byte& byte : tensor.bytes()) byte = static_cast<std::byte>(random());
  }
  return tensor;
}

int64_t place_of(int64_t point, const Shape& shape, const Strided& layout) {
  int64_t place = layout.offset;
  for (int axis = shape.rank() - 1; axis >= 0; point /= shape[axis--]) {
    place += point % shape[axis] * layout.strides[axis];
  }
  return place;
}

/// The size of the smallest array that holds every point, so that a sanitizer sees any access beyond them.
int64_t extent(const Shape& shape, const Strided& layout) {
  if (shape.size() == 0) return 0;
  int64_t last = layout.offset;
  for (int axis = 0; axis < shape.rank(); ++axis)
    last += std::max<int64_t>(0, (shape[axis] - 1) * layout.strides[axis]);
  return last + 1;
}

void copy_point_by_point(const Shape& shape, const Tensor& source, const Strided& from, Tensor& target,
                         const Strided& to) {
  const size_t width = size_of(source.dtype());
  for (int64_t point = 0, count = shape.size(); point < count; ++point) {
    copy_elements(source.dtype(), &source.bytes()[place_of(point, shape, from) * width],
                  &target.bytes()[place_of(point, shape, to) * width], 1);
  }
}

bool matches_plain_loop(DType dtype, const Shape& shape, const Strided& from, const Strided& to) {
  static ThreadPool pool(3);
  const Tensor source = noise(dtype, extent(shape, from), 1);
  Tensor expected = noise(dtype, extent(shape, to), 2);
  Tensor actual = expected.copy();
  copy_point_by_point(shape, source, from, expected, to);
  StridedCopy(dtype, shape, from, to)(source.data(), actual.data(), pool);
  return identical(actual, expected);
}

int64_t pick(std::vector<int64_t> choices) { return *rc::gen::elementOf(std::move(choices)); }

Shape arbitrary_shape(int64_t size_limit) {
  Dims dims(pick({0, 1, 2, 2, 3, 3, 4, 6}));
  for (int64_t& size : dims) {
    size = std::min(size_limit, pick({1, 2, 3, 4, 5, 8, 9, 17, 33, 70}));
    size_limit /= size;
  }
  return dims;
}

/// Axes in any order, with gaps between rows, each stepped through by one of `steps`.
Strided arbitrary_layout(const Shape& shape, const std::vector<int64_t>& steps) {
  std::vector<int> order(shape.rank());
  std::iota(order.rbegin(), order.rend(), 0);
  if (*rc::gen::arbitrary<bool>())
    std::shuffle(order.begin(), order.end(), std::minstd_rand(*rc::gen::arbitrary<uint32_t>()));
  Strided layout{.offset = pick({0, 1}), .strides = Dims(shape.rank())};
  int64_t span = 1;
  for (const int axis : order) {
    const int64_t stride = span * pick(steps);
    layout.strides[axis] = stride;
    if (stride < 0) layout.offset -= stride * (shape[axis] - 1);
    if (stride != 0) span = std::abs(stride) * shape[axis] + pick({0, 0, 0, 1});
  }
  return layout;
}

RC_GTEST_PROP(StridedCopy, MatchesAPlainLoopAndLeavesTheRestAlone, ()) {
  const Shape shape = arbitrary_shape(600);
  const Strided from = arbitrary_layout(shape, {1, 1, 1, 1, 0, -1, 2});
  const Strided to = arbitrary_layout(shape, {1, 1, 1, 1, 1, 1, -1, 2});
  for (const DType dtype : one_of_each_width) RC_ASSERT(matches_plain_loop(dtype, shape, from, to));
}

TEST(StridedCopy, TransposesAcrossTilesAndThreads) {
  for (const DType dtype : one_of_each_width) {
    EXPECT_TRUE(matches_plain_loop(dtype, {2, 131, 150}, {.strides = {19650, 1, 131}}, dense_layout({2, 131, 150})))
        << to_string(dtype);
  }
  EXPECT_TRUE(matches_plain_loop(DType::float32, {3, 9000}, {.strides = {1, 3}}, dense_layout({3, 9000})));
}

TEST(StridedCopy, TransposesRowsThatAreAPowerOfTwoApart) {
  EXPECT_TRUE(matches_plain_loop(DType::float32, {37, 133}, {.strides = {1, 512}}, dense_layout({37, 133})));
  EXPECT_TRUE(matches_plain_loop(DType::uint8, {17, 19}, {.strides = {1, 2048}}, dense_layout({17, 19})));
}

TEST(StridedCopy, CopiesAndFillsRunsOfEveryLength) {
  for (int64_t run = 1; run < 140; ++run) {
    const Strided spaced{.strides = {run + 2, 1}};
    EXPECT_TRUE(matches_plain_loop(DType::uint8, {3, run}, dense_layout({3, run}), spaced)) << run;
    EXPECT_TRUE(matches_plain_loop(DType::float16, {3, run}, {.strides = {1, 0}}, spaced)) << run;
  }
  EXPECT_TRUE(matches_plain_loop(DType::float64, {40001}, dense_layout({40001}), dense_layout({40001})));
  EXPECT_TRUE(matches_plain_loop(DType::uint8, {40001}, {.strides = {0}}, dense_layout({40001})));
}

TEST(StridedCopy, ReversesRunsAndTransposesManyTinyArrays) {
  for (const DType dtype : one_of_each_width) {
    EXPECT_TRUE(matches_plain_loop(dtype, {3, 37}, {36, {37, -1}}, dense_layout({3, 37}))) << to_string(dtype);
    EXPECT_TRUE(matches_plain_loop(dtype, {1501, 2, 3, 2}, {.strides = {12, 1, 2, 6}}, dense_layout({1501, 2, 3, 2})))
        << to_string(dtype);
  }
}

TEST(StridedCopy, SeparatesAndInterleavesAFewChannels) {
  for (const InstructionSet& set : available_instruction_sets()) {
    const ForceInstructionSet force(set);
    for (const DType dtype : {DType::uint8, DType::float16, DType::float32, DType::float64}) {
      for (const int64_t channels : {2, 3, 4, 6}) {
        // The last tile of the longest is shorter than a vector.
        for (const int64_t pixels :
             {int64_t{16}, int64_t{37}, 16384 / static_cast<int64_t>(size_of(dtype)) / channels + 3}) {
          const Shape planes{channels, pixels};
          const Shape image{pixels, channels};
          SCOPED_TRACE(fmt::format("{} {} {}", set.name, dtype, image));
          EXPECT_TRUE(matches_plain_loop(dtype, planes, {.strides = {1, channels}}, {.strides = {pixels + 1, 1}}));
          EXPECT_TRUE(matches_plain_loop(dtype, image, {.strides = {1, pixels + 1}}, dense_layout(image)));
          EXPECT_TRUE(matches_plain_loop(dtype, {pixels}, {1, {channels}}, dense_layout({pixels})));
        }
      }
    }
  }
}

TEST(StridedCopy, TouchesNothingForAnEmptyShape) {
  EXPECT_NO_THROW(run_primitive(Copy{DType::float32, {3, 0}, {5, {1, 1}}}, {nullptr}, {nullptr}, ThreadPool::serial()));
}

RC_GTEST_PROP(ZeroPad, PutsTheInputAmongZeros, ()) {
  const DType dtype = *rc::gen::elementOf(one_of_each_width);
  Dims dims = arbitrary_shape(60).dims();
  if (!dims.empty() && pick({0, 1, 1, 1}) == 0) dims.back() = 0;
  ZeroPad pad{.dtype = dtype, .input = dims};
  for (int64_t& size : dims) {
    pad.before.push_back(pick({0, 0, 1, 2}));
    pad.after.push_back(pick({0, 0, 1, 3}));
    size += pad.before.back() + pad.after.back();
  }
  Strided interior = dense_layout(dims);
  interior.offset = std::inner_product(pad.before.begin(), pad.before.end(), interior.strides.begin(), int64_t{0});

  const Tensor input = noise(dtype, pad.input.size(), 1);
  Tensor actual = noise(dtype, Shape(dims).size(), 2);
  Tensor expected = Tensor::zeros(dtype, actual.shape());
  copy_point_by_point(pad.input, input, dense_layout(pad.input), expected, interior);
  run_primitive(pad, {input.data()}, {actual.data()}, ThreadPool::serial());
  RC_ASSERT(identical(actual, expected));
}

}  // namespace
}  // namespace runnel
