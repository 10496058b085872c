#pragma once

// Checks of every element, which throw `InvalidArgument` and quote the first element that fails.
//
// Eagerly they throw at once. In a graph they give an operation, which checks only in a run that fetches it or waits
// for it: see `after`. Inside a traced branch, loop or function they always run.

#include <optional>
#include <string>
#include <vector>

#include "runnel/graph/literal.h"

namespace runnel {

/// Options of every assertion.
struct AssertOptions {
  /// Goes first in the error.
  std::string message;
  /// More operands to quote.
  std::vector<AnyOperand> data;
  /// How many elements to quote from each end of an axis.
  int64_t summarize = 3;
};

/// How far `assert_near` lets `x` be from `y`: `absolute + relative * |y|`. Each is by default ten times the epsilon of
/// the type.
struct Nearness {
  std::optional<double> absolute;
  std::optional<double> relative;
};

/// Every element of `condition` is true.
Operation assert_that(const AnyOperand& condition, const AssertOptions& options = {});

/// `x == y`. Like the other comparisons, it broadcasts, and NaN fails it.
Operation assert_equal(const AnyOperand& x, const Literal& y, const AssertOptions& options = {});
/// `x != y`, which NaN passes.
Operation assert_none_equal(const AnyOperand& x, const Literal& y, const AssertOptions& options = {});
/// `x < y`.
Operation assert_less(const AnyOperand& x, const Literal& y, const AssertOptions& options = {});
/// `x <= y`.
Operation assert_less_equal(const AnyOperand& x, const Literal& y, const AssertOptions& options = {});
/// `x > y`.
Operation assert_greater(const AnyOperand& x, const Literal& y, const AssertOptions& options = {});
/// `x >= y`.
Operation assert_greater_equal(const AnyOperand& x, const Literal& y, const AssertOptions& options = {});
/// `x` is near `y`. They are real or complex.
Operation assert_near(const AnyOperand& x, const Literal& y, Nearness nearness = {}, const AssertOptions& options = {});

/// `x > 0`.
Operation assert_positive(const AnyOperand& x, const AssertOptions& options = {});
/// `x < 0`.
Operation assert_negative(const AnyOperand& x, const AssertOptions& options = {});
/// `x <= 0`.
Operation assert_non_positive(const AnyOperand& x, const AssertOptions& options = {});
/// `x >= 0`.
Operation assert_non_negative(const AnyOperand& x, const AssertOptions& options = {});

}  // namespace runnel
