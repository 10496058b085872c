#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runnel/compute/device.h"
#include "support/tensor_testing.h"

namespace runnel {

/// Null if there is none.
std::shared_ptr<Device> open_gpu(bool allow_tf32 = false);

struct PrimitiveCase {
  std::string name;
  Primitive primitive;
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;  // For their types and shapes.
  std::optional<Tolerance> tolerance;
};

/// Every kind of primitive, at sizes that reach each of a GPU's ways of running it. The sums in the products are exact.
std::vector<PrimitiveCase> map_cases();
std::vector<PrimitiveCase> reduction_cases();
std::vector<PrimitiveCase> moving_cases();
std::vector<PrimitiveCase> pool_cases();
std::vector<PrimitiveCase> softmax_cases();
std::vector<PrimitiveCase> matmul_cases();
std::vector<PrimitiveCase> conv_cases();
/// Small, so a GPU would not choose Winograd's method for them.
std::vector<PrimitiveCase> winograd_cases();

/// `step` is the device's step for the case.
void expect_same_as_cpu(const PrimitiveCase& sample, const Step& step, Device& device);

}  // namespace runnel
