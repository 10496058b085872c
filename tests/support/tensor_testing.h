#pragma once

#include <gtest/gtest.h>

#include <optional>
#include <source_location>

#include "runnel/graph/literal.h"
#include "runnel/self_test/arrays.h"

namespace runnel {

/// Whether `find_difference` finds none.
testing::AssertionResult is_near(const Tensor& actual, const Tensor& expected, std::optional<Tolerance> tolerance = {});

void expect_near(const Tensor& actual, const Tensor& expected, std::optional<Tolerance> tolerance = {},
                 std::source_location caller = std::source_location::current());
/// For an eager operand.
void expect_near(const AnyOperand& actual, const Tensor& expected, std::optional<Tolerance> tolerance = {},
                 std::source_location caller = std::source_location::current());

}  // namespace runnel
