#pragma once

#include <string>
#include <vector>

#include "runnel/compute/device.h"
#include "runnel/self_test/arrays.h"

namespace runnel {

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
std::vector<PrimitiveCase> row_cases();
std::vector<PrimitiveCase> random_cases();
std::vector<PrimitiveCase> pool_cases();
std::vector<PrimitiveCase> softmax_cases();
std::vector<PrimitiveCase> matmul_cases();
std::vector<PrimitiveCase> conv_cases();
/// Float32 products whose answers TF32 would change.
std::vector<PrimitiveCase> full_precision_cases();
/// Small, so a GPU would not choose Winograd's method for them.
std::vector<PrimitiveCase> winograd_cases();

}  // namespace runnel
