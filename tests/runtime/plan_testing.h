#pragma once

#include <gtest/gtest.h>

#include "runnel/runnel.h"
#include "support/errors.h"
#include "support/function_testing.h"
#include "support/tensor_testing.h"

namespace runnel {

using Operands = std::vector<AnyOperand>;

/// A graph and a session on it, once optimized and once as written.
class PlanTest : public testing::TestWithParam<bool> {
 protected:
  Graph graph;
  Session session{graph, {.threads = 2, .optimize = GetParam()}};
};

}  // namespace runnel

#define RUNNEL_PLAN_SUITE(Suite)                         \
  class Suite : public PlanTest {};                      \
  INSTANTIATE_TEST_SUITE_P(Plan, Suite, testing::Bool(), \
                           [](const auto& test) { return test.param ? "Optimized" : "AsWritten"; })
