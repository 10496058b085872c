#include "runnel/functions/tensor_array.h"

#include "support/op_testing.h"

namespace runnel {
namespace {

using Floats = TensorArray<float>;
using Outputs = std::vector<AnyOperand>;

Tensor rows() { return tensor<float>({{1, 2}, {3, 4}, {5, 6}}); }

TEST(TensorArray, ReadsWhatWasWrittenAndZerosElsewhere) {
  const auto f = [](const AnyOperand& x, const AnyOperand& index) {
    const Floats blank(x.scope(), 3, shape(x));
    const Floats array = blank.write(index, x).write(0, {7, 8});
    return Outputs{array.read(index), array.stack(), array.size(), blank.read(0)};
  };
  expect_op(f, tensor<float>({1, 2}), scalar(int64_t{2}),
            std::vector{tensor<float>({1, 2}), tensor<float>({{7, 8}, {0, 0}, {1, 2}}), scalar(3), zeros<float>({2})});
  expect_error<InvalidArgument>(f, tensor<float>({1, 2}), scalar(3), "index 3 is out of range");
}

TEST(TensorArray, MovesRowsInAndOut) {
  const auto f = [](const AnyOperand& x) {
    const Floats array = Floats::unstack(x.as<float>());
    const Floats pieces = Floats::split(x.as<float>(), {2, 1});
    return Outputs{array.gather({2, 0}), array.scatter({3, 0, 1}, x).concat(), pieces.read(1), pieces.concat()};
  };
  expect_op(f, rows(),
            std::vector{tensor<float>({{5, 6}, {1, 2}}), tensor<float>({3, 4, 5, 6, 5, 6, 1, 2}),
                        tensor<float>({{5, 6}}), rows()});
}

TEST(TensorArray, GrowsAndShrinks) {
  const auto f = [](const AnyOperand& x) {
    const auto array = TensorArray<>(x.scope(), 0, {}, x.dtype()).write_growing(2, x);
    return Outputs{array.stack(), array.resize(1).stack()};
  };
  expect_op(f, scalar(5), std::vector{tensor<int32_t>({0, 0, 5}), tensor<int32_t>({0})});
}

TEST(TensorArray, IsAStack) {
  const auto f = [](const AnyOperand& x) {
    const auto [rest, last] = Floats::empty(x.scope()).push(x).push(x * 2).pop();
    return Outputs{last, rest.stack()};
  };
  expect_op(f, scalar(3.0F), std::vector{scalar(6.0F), tensor<float>({3})});
  const auto overflow = [](const AnyOperand& x) { return Floats::empty(x.scope(), {}, 1).push(x).push(x).size(); };
  expect_error<InvalidArgument>(overflow, scalar(3.0F), "full");
}

Operand<float> running_products(const AnyOperand& x) {
  const Floats inputs = Floats::unstack(x.as<float>());
  const auto [count, last, products] = while_loop(
      std::tuple{constant(x.scope(), 0), ones_like(inputs.read(0)), Floats(x.scope(), inputs.size(), {2})},
      [&](auto i, auto, auto) { return i < inputs.size(); },
      [&](auto i, auto product, auto array) {
        const Operand<float> next = product * inputs.read(i);
        return std::tuple{i + 1, next, array.write(i, next)};
      });
  return products.stack(3);
}

TEST(TensorArray, ALoopCarriesItWithItsShapeAndGradient) {
  expect_op(running_products, rows(), tensor<float>({{1, 2}, {3, 8}, {15, 48}}));
  expect_gradient_matches_differences(running_products, rows());
  Graph graph;
  EXPECT_EQ(running_products(placeholder<float>(graph, "x")).shape(), Shape({3, 2}));
}

TEST(TensorArray, ABranchGivesIt) {
  const auto f = [](const AnyOperand& x) {
    const Floats array = Floats::empty(x.scope());
    return cond(x > 0, [&] { return array.push(x); }, [&] { return array; }).size();
  };
  expect_op(f, scalar(1.0F), scalar(1));
  expect_op(f, scalar(-1.0F), scalar(0));
}

}  // namespace
}  // namespace runnel
