#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <limits>
#include <numeric>

#include "support/op_testing.h"

namespace runnel {
namespace {

/// 0, 1, 2 and so on.
Tensor counting(const Shape& shape) {
  Tensor numbers(DType::int32, shape);
  std::iota(numbers.values<int32_t>().begin(), numbers.values<int32_t>().end(), 0);
  return numbers;
}

Tensor ints(const Literal& values) { return tensor<int32_t>(values); }

TEST(Slice, TakesABlock) {
  const auto f = [](auto x, auto begin, auto sizes) { return slice(x, begin, sizes); };
  expect_op(f, counting({3, 4}), ints({1, 2}), ints({-1, 1}), ints({{6}, {10}}));
  expect_op(f, counting({3, 4}), ints({3, 4}), ints({0, -1}), zeros<int32_t>({0, 0}));
  expect_error<InvalidArgument>(f, counting({3, 4}), ints({1, 2}), ints({1, 3}), "does not fit in shape [3, 4]");
  expect_error<InvalidArgument>(f, counting({3, 4}), ints({-1, 0}), ints({1, 1}), "does not fit");
}

TEST(Slice, HasItsShapeBeforeItsOffsetIsKnown) {
  Graph graph;
  const auto x = constant(graph, counting({3, 2}));
  const auto i = placeholder<int32_t>(graph, "i", {});
  const auto block = slice(x, pack({i, 0}), {1, 2});
  const auto row = x[{i, Slice{}}];
  EXPECT_EQ(block.shape(), (Shape{1, 2}));
  EXPECT_EQ(row.shape(), Shape{2});
  Session session(graph);
  for (int at = 0; at < 3; ++at) {
    expect_near(session.run({{i, scalar(at)}}, block), ints({{2 * at, 2 * at + 1}}));
    expect_near(session.run({{i, scalar(at)}}, row), ints({2 * at, 2 * at + 1}));
  }
  EXPECT_THROW(session.run({{i, scalar(3)}}, block), InvalidArgument);
  EXPECT_THROW(session.run({{i, scalar(3)}}, row), InvalidArgument);
}

TEST(StridedSlice, MixesEveryKindOfEntry) {
  const auto f = [](auto x) { return x[{-1, ellipsis, new_axis, Slice{.step = -2}}]; };
  expect_op(f, counting({2, 2, 3}), ints({{{8, 6}}, {{11, 9}}}));
  expect_error<InvalidArgument>(f, counting({2}), "2 indices are too many");
  expect_error<InvalidArgument>(f, counting({0, 2}), "index -1 is out of range");
  expect_gradient_matches_differences(f, random_tensor<double>({2, 2, 3}));
}

TEST(StridedSlice, TakesAnyStrideButZero) {
  const auto f = [](auto x, auto begin, auto end, auto strides) { return strided_slice(x, begin, end, strides); };
  const Tensor least = tensor<int64_t>({std::numeric_limits<int64_t>::min()});
  const Tensor most = tensor<int64_t>({std::numeric_limits<int64_t>::max()});
  expect_op(f, counting({3, 2}), least, most, most, ints({{0, 1}}));
  expect_op(f, counting({3, 2}), most, least, least, ints({{4, 5}}));
  expect_error<InvalidArgument>(f, counting({3}), ints({0}), ints({1}), ints({0}), "must not hold a zero");
}

TEST(StridedSliceGrad, ScattersAmongZeros) {
  const auto f = [](auto dy) { return strided_slice_grad({5}, {3}, {0}, {-2}, dy); };
  expect_op(f, ints({7, 8}), ints({0, 8, 0, 7, 0}));
  expect_error<InvalidArgument>(f, ints({7}), "dy has shape [1]");
  expect_gradient_matches_differences(f, random_tensor<double>({2}));
}

int between(int low, int high) { return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(low, high + 1)); }

/// A slice of an axis, and the indices that Python gives for it.
std::pair<Slice, std::vector<int>> arbitrary_slice(int length) {
  const int step = *rc::gen::element(1, 1, 2, 3, -1, -2);
  Slice slice{.step = step};
  const auto bound = [&](SliceIndex& index, int open) {
    if (between(0, 1) == 0) return open;
    const int given = between(-length - 2, length + 2);
    index = given;
    return given < 0 ? given + length : given;
  };
  int at = bound(slice.start, step > 0 ? 0 : length);
  const int stop = bound(slice.stop, step > 0 ? length : -1);
  std::vector<int> indices;
  at = step > 0 ? std::max(at, 0) : std::min(at, length - 1);
  for (; at >= 0 && at < length && (stop - at) * step > 0; at += step) indices.push_back(at);
  return {slice, indices};
}

RC_GTEST_PROP(StridedSlice, IndexesAsPythonDoes, ()) {
  Dims input;
  Dims output;
  std::vector<Subscript> subscripts;
  std::vector<int32_t> places{0};  // Of the chosen elements, in an array of the axes so far.
  const auto add_axis = [&](int length, const std::vector<int>& indices) {
    input.push_back(length);
    std::vector<int32_t> finer;
    for (const int32_t place : places) {
      for (const int index : indices) finer.push_back(place * length + index);
    }
    places = finer;
  };
  const int entries = between(1, 5);
  const int ellipsis_entry = between(0, 2 * entries);
  for (int entry = 0; entry < entries; ++entry) {
    const int length = between(1, 6);
    const int kind = between(0, 5);
    if (entry == ellipsis_entry) {
      subscripts.emplace_back(ellipsis);
      for (int axis = 0; axis < kind / 2; ++axis) {
        add_axis(2, {0, 1});
        output.push_back(2);
      }
    } else if (kind == 0) {
      subscripts.emplace_back(new_axis);
      output.push_back(1);
    } else if (kind == 1) {
      const int index = between(-length, length - 1);
      subscripts.emplace_back(index);
      add_axis(length, {(index + length) % length});
    } else {
      const auto [slice, indices] = arbitrary_slice(length);
      subscripts.emplace_back(slice);
      add_axis(length, indices);
      output.push_back(std::ssize(indices));
    }
  }
  const Tensor expected = Tensor::from<int32_t>(places, output);
  RC_ASSERT(identical(subscripted(constant(counting(input)), subscripts).tensor(), expected));

  Graph graph;
  const auto x = placeholder<int32_t>(graph, "x", input);
  const AnyOperand sliced = subscripted(x, subscripts);
  RC_ASSERT(sliced.shape() == expected.shape());
  RC_ASSERT(identical(Session(graph).run({{x, counting(input)}}, sliced), expected));
}

}  // namespace
}  // namespace runnel
