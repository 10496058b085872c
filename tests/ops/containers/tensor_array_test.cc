#include "support/named_ops.h"

namespace runnel {
namespace {

/// Threads an array's flow through the ops that are applied to it.
class Array {
 public:
  Array(Scope scope, int size, Attrs attrs = {}) : scope_(scope) {
    attrs.set("dtype", DType::float64);
    const Results made = apply_op("TensorArrayV3", {constant(scope, size)}, attrs);
    handle_ = made.outputs[0];
    flow_ = made.outputs[1];
  }

  Array& write(int index, const AnyOperand& value) {
    return change("TensorArrayWriteV3", constant(scope_, index), value);
  }
  Array& change(std::string_view op, const AnyOperand& first, const AnyOperand& second) {
    flow_ = apply_op(op, {handle_, first, second, flow_}).outputs[0];
    return *this;
  }
  AnyOperand read(int index) const { return fetch("TensorArrayReadV3", {handle_, constant(scope_, index), flow_}); }
  AnyOperand gather(const AnyOperand& indices) const { return fetch("TensorArrayGatherV3", {handle_, indices, flow_}); }
  AnyOperand concat() const { return fetch("TensorArrayConcatV3", {handle_, flow_}); }

 private:
  static AnyOperand fetch(std::string_view op, std::initializer_list<AnyOperand> inputs) {
    return apply_op(op, inputs, {{"dtype", DType::float64}}).outputs[0];
  }

  Scope scope_;
  AnyOperand handle_;
  AnyOperand flow_;
};

Tensor pair() { return tensor<double>({1, 2}); }

TEST(TensorArray, GrowsIfAllowedAndReadsGapsAsZeros) {
  const Attrs growing{{"dynamic_size", true}, {"identical_element_shapes", true}};
  expect_op([&](auto x) { return Array(x.scope(), 0, growing).write(1, x).concat(); }, pair(),
            tensor<double>({0, 0, 1, 2}));
  expect_error<InvalidArgument>([](auto x) { return Array(x.scope(), 1).write(1, x).concat(); }, pair(),
                                "out of range");
}

TEST(TensorArray, EachElementIsWrittenOnceAndClearedByARead) {
  expect_error<InvalidArgument>([](auto x) { return Array(x.scope(), 1).write(0, x).write(0, x).read(0); }, pair(),
                                "already been written");
  const auto read_twice = [](auto x) { return Array(x.scope(), 1).write(0, x).gather(constant(x.scope(), {0, 0})); };
  expect_error<InvalidArgument>(read_twice, pair(), "clear_after_read");
}

TEST(TensorArray, ScattersAndSplits) {
  const auto permute = [](auto x, auto places) {
    return Array(x.scope(), 2).change("TensorArrayScatterV3", places, x).gather(constant(x.scope(), {0, 1}));
  };
  expect_op(permute, pair(), tensor<int32_t>({1, 0}), tensor<double>({2, 1}));
  const auto tail = [](auto x, auto lengths) {
    return Array(x.scope(), 2).change("TensorArraySplitV3", x, lengths).read(1);
  };
  expect_op(tail, tensor<double>({1, 2, 3}), tensor<int64_t>({1, 2}), tensor<double>({2, 3}));
  expect_error<InvalidArgument>(tail, pair(), tensor<int64_t>({3, -1}), "add up");
}

TEST(TensorArray, SumsTheGradientsOfReadsWithinOneSweepOnly) {
  Graph graph;
  const AnyOperand x = constant(graph, pair());
  const Array array = Array(graph, 1, {{"clear_after_read", false}}).write(0, x);
  const AnyOperand y = array.read(0) * 3 + array.read(0);
  const auto [first] = gradients(y, x);
  const auto [second] = gradients(y, x);
  expect_near(Session(graph).run({}, first * 10 + second), tensor<double>({44, 44}));
}

}  // namespace
}  // namespace runnel
