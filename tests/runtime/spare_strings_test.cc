#include "runnel/tensor/spare_strings.h"

#include "runtime/plan_testing.h"

namespace runnel {
namespace {

constexpr int64_t count = 64;

/// Whether the next result of `maker` is written over an old one.
bool has_spare(std::string_view maker) {
  const Tensor strings = strings_to_overwrite(maker, {count});
  return !strings.values<std::string>()[0].empty();
}

Tensor result_of(std::string_view maker) {
  Tensor strings = strings_to_overwrite(maker, {count});
  std::ranges::fill(strings.values<std::string>(), "old");
  return strings;
}

TEST(SpareStrings, OneHugeStringAnywhereKeepsAResultFromBeingKept) {
  free_spare_strings();
  result_of("small");
  result_of("huge").values<std::string>()[count / 2 + 1].reserve(size_t{257} << 20);
  EXPECT_TRUE(has_spare("small"));
  EXPECT_FALSE(has_spare("huge"));
}

TEST(SpareStrings, WhatAVariableHeldGoesWithItsEnvironment) {
  {
    Eager eager;
    const Attrs attrs{{"dtype", DType::string}, {"shape", Shape{count}}, {"shared_name", "text"}};
    const AnyOperand variable = eager.apply(op_named("VarHandleOp"), {}, attrs).outputs[0];
    apply_op("AssignVariableOp", {variable, eager.constant(result_of("kept"))});
  }
  EXPECT_FALSE(has_spare("kept"));
}

}  // namespace
}  // namespace runnel
