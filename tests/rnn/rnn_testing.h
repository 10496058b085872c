#pragma once

// Runs a model with variables in every way that it can be run. Its nth variable holds `wave(shape, n)`.

#include <functional>
#include <vector>

#include "runnel/graph/operators.h"
#include "runnel/rnn/cell.h"
#include "support/errors.h"
#include "support/tensor_testing.h"

namespace runnel::rnn {

using Operands = std::vector<AnyOperand>;
using Model = std::function<Operands(const Operands& inputs)>;

inline constexpr Tolerance six_digits{.absolute = 2e-6};

/// Element i is sin(phase + 0.7 i) / 2, which is as easy to make in Python.
Tensor wave(const Shape& shape, int phase, DType dtype = DType::float32);

/// Its output and state are the sum so far, and it records the input.
Cell summing_cell();

/// The eager results. Graphs must give the same, optimized or not, with batch and time known or not, and exported too.
std::vector<Tensor> run_everywhere(const Model& model, const std::vector<Tensor>& inputs);
void expect_everywhere(const Model& model, const std::vector<Tensor>& inputs, const std::vector<Tensor>& expected);

/// For the variables and the first input, which must be doubles: a tape agrees with differences, and graphs with it.
void expect_gradients_everywhere(const Model& model, const std::vector<Tensor>& inputs);

}  // namespace runnel::rnn
