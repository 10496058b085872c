#pragma once

#include <span>
#include <vector>

#include "runnel/runtime/eager.h"
#include "runnel/runtime/engine.h"

namespace runnel {

/// Runs the plan of a function on eager operands: its `arguments`, and then its `captures`.
std::vector<AnyOperand> run_eagerly(Plan& plan, Engine& engine, Eager& eager, std::span<const AnyOperand> arguments,
                                    std::span<const AnyOperand> captures = {});

}  // namespace runnel
