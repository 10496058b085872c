#include "runnel/functions/assertions.h"

#include <limits>

#include "runnel/functions/composing.h"
#include "runnel/graph/operators.h"

namespace runnel {
namespace {

Operation checked(const AnyOperand& holds, std::span<const AnyOperand> evidence, const AssertOptions& options) {
  std::vector<AnyOperand> inputs{math::reduce_all(holds)};
  if (!options.message.empty()) inputs.push_back(constant(holds.scope(), options.message));
  inputs.insert(inputs.end(), evidence.begin(), evidence.end());
  inputs.insert(inputs.end(), options.data.begin(), options.data.end());
  return apply_op("Assert", inputs, {{"summarize", options.summarize}}).operation;
}

/// Quotes the first pair that fails. Its place is a reduction, so unlike a list of all such pairs it leaves every size
/// known to the plan.
Operation checked_pairs(const AnyOperand& holds, const AnyOperand& x, std::string_view relation, const AnyOperand& y,
                        const AssertOptions& options) {
  // One more element, which is never quoted, lets empty operands pass.
  const auto flat = [&](const AnyOperand& side) {
    return concat({reshape(broadcast_to(side, shape(holds)), {-1}), Tensor::zeros(side.dtype(), {1})}, 0);
  };
  const Operand<int64_t> place = math::arg_min(cast<int32_t>(flat(holds)), 0);
  const auto text = [&](const std::string& words) { return constant(x.scope(), words); };
  const std::array<AnyOperand, 6> evidence{text(fmt::format("x {} y does not hold at element", relation)),
                                           place,
                                           text("x"),
                                           gather(flat(x), place, 0),
                                           text("y"),
                                           gather(flat(y), place, 0)};
  return checked(holds, evidence, options);
}

Operation compared(const AnyOperand& x, std::string_view op, std::string_view relation, const Literal& given,
                   const AssertOptions& options) {
  const NameScope name(x.scope(), "assert");
  const AnyOperand y = operand_like(given, x);
  return checked_pairs(apply_op(op, {x, y}).outputs[0], x, relation, y, options);
}

double epsilon_of(DType dtype) {
  if (dtype == DType::float16) return 0x1p-10;
  if (dtype == DType::bfloat16) return 0x1p-7;
  return dtype == DType::float32 ? std::numeric_limits<float>::epsilon() : std::numeric_limits<double>::epsilon();
}

AnyOperand magnitude(const AnyOperand& x) {
  if (x.dtype() == DType::complex64) return math::complex_abs<float>(x);
  return x.dtype() == DType::complex128 ? math::complex_abs<double>(x) : math::abs(x);
}

}  // namespace

Operation assert_that(const AnyOperand& condition, const AssertOptions& options) {
  const NameScope name(condition.scope(), "assert");
  return checked(condition, std::span(&condition, 1), options);
}

Operation assert_equal(const AnyOperand& x, const Literal& y, const AssertOptions& options) {
  return compared(x, "Equal", "==", y, options);
}

Operation assert_none_equal(const AnyOperand& x, const Literal& y, const AssertOptions& options) {
  return compared(x, "NotEqual", "!=", y, options);
}

Operation assert_less(const AnyOperand& x, const Literal& y, const AssertOptions& options) {
  return compared(x, "Less", "<", y, options);
}

Operation assert_less_equal(const AnyOperand& x, const Literal& y, const AssertOptions& options) {
  return compared(x, "LessEqual", "<=", y, options);
}

Operation assert_greater(const AnyOperand& x, const Literal& y, const AssertOptions& options) {
  return compared(x, "Greater", ">", y, options);
}

Operation assert_greater_equal(const AnyOperand& x, const Literal& y, const AssertOptions& options) {
  return compared(x, "GreaterEqual", ">=", y, options);
}

Operation assert_near(const AnyOperand& x, const Literal& y, Nearness nearness, const AssertOptions& options) {
  if (!(floats | complexes).contains(x.dtype())) {
    throw InvalidArgument("assert_near needs real or complex numbers, not {}. Use assert_equal.", x);
  }
  const NameScope name(x.scope(), "assert");
  const AnyOperand target = operand_like(y, x);
  const AnyOperand distance = magnitude(x - target);
  const double usual = 10 * epsilon_of(distance.dtype());
  const AnyOperand allowed = magnitude(target) * nearness.relative.value_or(usual) + nearness.absolute.value_or(usual);
  // An infinity is near only itself.
  return checked_pairs(x == target || (distance <= allowed && math::is_finite(distance)), x, "near", target, options);
}

Operation assert_positive(const AnyOperand& x, const AssertOptions& options) { return assert_greater(x, 0, options); }

Operation assert_negative(const AnyOperand& x, const AssertOptions& options) { return assert_less(x, 0, options); }

Operation assert_non_positive(const AnyOperand& x, const AssertOptions& options) {
  return assert_less_equal(x, 0, options);
}

Operation assert_non_negative(const AnyOperand& x, const AssertOptions& options) {
  return assert_greater_equal(x, 0, options);
}

}  // namespace runnel
