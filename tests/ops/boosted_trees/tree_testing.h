#pragma once

#include <source_location>
#include <string>
#include <vector>

#include "ops/containers/literal_ops.h"
#include "runnel/runtime/eager.h"
#include "support/errors.h"
#include "support/tensor_testing.h"

namespace runnel {

inline Tensor reals(const Literal& values) { return tensor<float>(values); }
inline Tensor ints(const Literal& values) { return tensor<int32_t>(values); }
inline Tensor texts(const Literal& values) { return tensor<std::string>(values); }

/// Values said to be TensorFlow's are those of version 2.8.4.
class TreeOps : public testing::Test {
 protected:
  /// `name` leaves out "BoostedTrees".
  std::vector<AnyOperand> run(const std::string& name, std::initializer_list<Literal> inputs, Attrs attrs = {}) {
    return op(eager, "BoostedTrees" + name, inputs, std::move(attrs)).outputs;
  }

  static void expect_outputs(const std::vector<AnyOperand>& actual, const std::vector<Tensor>& expected,
                             std::source_location caller = std::source_location::current()) {
    ASSERT_EQ(actual.size(), expected.size());
    for (size_t i = 0; i < actual.size(); ++i) expect_near(actual[i], expected[i], std::nullopt, caller);
  }

  Eager eager;
};

}  // namespace runnel
