#include "support/tensor_testing.h"

namespace runnel {

testing::AssertionResult is_near(const Tensor& actual, const Tensor& expected, std::optional<Tolerance> tolerance) {
  const std::optional<std::string> difference = find_difference(actual, expected, tolerance);
  return difference ? testing::AssertionFailure() << *difference : testing::AssertionSuccess();
}

void expect_near(const Tensor& actual, const Tensor& expected, std::optional<Tolerance> tolerance,
                 std::source_location caller) {
  if (const testing::AssertionResult result = is_near(actual, expected, tolerance); !result) {
    ADD_FAILURE_AT(caller.file_name(), static_cast<int>(caller.line())) << result.message();
  }
}

void expect_near(const AnyOperand& actual, const Tensor& expected, std::optional<Tolerance> tolerance,
                 std::source_location caller) {
  expect_near(actual.tensor(), expected, tolerance, caller);
}

}  // namespace runnel
