#include <numeric>

#include "runnel/autodiff/gradients.h"
#include "support/differences.h"
#include "support/fed_graph.h"
#include "support/host_device.h"

namespace runnel::op_testing {
namespace {

constexpr DTypeSet singles = DType::float32 | DType::complex64;
constexpr DTypeSet doubles = DType::float64 | DType::complex128;

/// The sum of a case's outputs under random weights, as a function of its inputs. Unequal weights expose a gradient
/// that sends the right amounts to the wrong places.
class WeightedSum {
 public:
  explicit WeightedSum(const Case& test) : fed_(test, true), session_(fed_.graph), point_(test.inputs) {
    for (Tensor& value : point_) value = value.copy();
    for (const Tensor& output : fed_.run(session_, point_, fed_.outputs)) {
      const bool is_smooth = (floats | complexes).contains(output.dtype());
      weights_.push_back(is_smooth ? random_tensor(output.dtype(), output.shape(), weights_.size() + 1) : Tensor());
      is_single_ |= is_smooth && !doubles.contains(output.dtype());
    }
    for (const Tensor& value : point_) is_single_ |= singles.contains(value.dtype());
  }

  /// One for each output, and invalid for one that has no gradient.
  const std::vector<Tensor>& weights() const { return weights_; }
  Tolerance tolerance() const { return difference_tolerance(is_single_); }
  Tensor slopes(size_t input) {
    return central_differences(point_[input], is_single_, [&] { return value(); });
  }

 private:
  double value() {
    double total = 0;
    const std::vector<Tensor> outputs = fed_.run(session_, point_, fed_.outputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!weights_[i].valid()) continue;
      if (outputs[i].shape() != weights_[i].shape()) throw InvalidArgument("a small step changed an output's shape");
      const std::vector<double> elements = as_doubles(outputs[i]);
      total = std::inner_product(elements.begin(), elements.end(), as_doubles(weights_[i]).begin(), total);
    }
    return total;
  }

  FedGraph fed_;
  Session session_;
  std::vector<Tensor> point_;
  std::vector<Tensor> weights_;
  bool is_single_ = false;
};

std::vector<Tensor> symbolic_slopes(const Case& test, GraphMode mode, std::span<const Tensor> weights,
                                    std::span<const size_t> inputs, const std::shared_ptr<Device>& device) {
  FedGraph fed(test, mode.knows_shapes);
  std::vector<AnyOperand> ys;
  std::vector<AnyOperand> dys;
  for (size_t i = 0; i < weights.size(); ++i) {
    if (!weights[i].valid()) continue;
    ys.push_back(fed.outputs[i]);
    dys.push_back(fed.graph.constant(weights[i]));
  }
  std::vector<AnyOperand> xs;
  for (const size_t input : inputs) xs.push_back(fed.inputs[input]);
  std::vector<AnyOperand> dxs =
      gradients(std::span<const AnyOperand>(ys), std::span<const AnyOperand>(xs), std::span<const AnyOperand>(dys));
  for (size_t i = 0; i < dxs.size(); ++i) {
    const Tensor& x = test.inputs[inputs[i]];
    if (!dxs[i].valid()) dxs[i] = fed.graph.constant(Tensor::zeros(x.dtype(), x.shape()));
  }
  Session session(fed.graph, {.optimize = mode.optimize, .custom_device = device});
  return fed.run(session, test.inputs, dxs);
}

}  // namespace

void check_gradient(const Case& test) {
  SCOPED_TRACE(to_string(test));
  WeightedSum sum(test);
  std::vector<size_t> inputs;
  std::vector<Tensor> expected;
  for (size_t i = 0; i < test.inputs.size(); ++i) {
    if (!(singles | doubles).contains(test.inputs[i].dtype())) continue;
    inputs.push_back(i);
    expected.push_back(sum.slopes(i));
  }
  ASSERT_FALSE(inputs.empty()) << "no input is of single or double precision";
  const auto compare = [&](GraphMode mode, const std::shared_ptr<Device>& device) {
    const std::vector<Tensor> actual = symbolic_slopes(test, mode, sum.weights(), inputs, device);
    for (size_t i = 0; i < inputs.size(); ++i) {
      testing::AssertionResult result = is_near(actual[i], expected[i], test.tolerance.value_or(sum.tolerance()));
      if (!result) return result << "\nfor input " << inputs[i] << ", " << to_string(mode);
    }
    return testing::AssertionSuccess();
  };
  for (const GraphMode mode : graph_modes) ASSERT_TRUE(compare(mode, nullptr));
  ASSERT_TRUE(compare({.knows_shapes = true, .optimize = true}, device_for_tests())) << "with a device";
}

}  // namespace runnel::op_testing
