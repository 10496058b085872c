// However a program is run, it gives the same results. RUNNEL_PROGRAMS and RUNNEL_SEED ask for more or other programs.

#include <gtest/gtest.h>

#include <cmath>
#include <deque>

#include "reliability/dice.h"
#include "reliability/random_program.h"
#include "runnel/runtime/eager.h"
#include "runnel/runtime/session.h"
#include "support/host_device.h"
#include "support/tensor_testing.h"

namespace runnel {
namespace {

/// As docs/reliability.md states it.
Tolerance tolerance_for(const Tensor& expected) {
  double largest = 1;
  for (const float value : expected.values<float>()) largest = std::max<double>(largest, std::abs(value));
  return {.absolute = 1e-4 * largest};
}

void check_program(uint64_t seed) {
  constexpr int runs = 3;
  Eager eager({.threads = 1 + static_cast<int>(seed % 2)});
  const RandomProgram eagerly(eager, seed);
  RandomGraph traced(seed);
  std::deque<Session> sessions;
  for (const bool optimize : {true, false}) {
    for (const int threads : {1, 2}) {
      sessions.emplace_back(traced.graph, SessionOptions{.threads = threads, .optimize = optimize})
          .run({}, traced.initialize);
    }
  }
  sessions.emplace_back(traced.graph, SessionOptions{.optimize = seed % 4 != 0, .custom_device = device_for_tests()})
      .run({}, traced.initialize);
  Eager with_device({.custom_device = device_for_tests()});
  const RandomProgram on_device(with_device, seed);
  for (int run = 0; run < runs; ++run) {
    std::vector<AnyOperand> constants;
    std::vector<AnyOperand> for_device;
    std::vector<Feed> feeds;
    for (const Tensor& value : eagerly.inputs(run)) {
      constants.push_back(eager.constant(value));
      for_device.push_back(with_device.constant(value));
      feeds.emplace_back(traced.inputs[feeds.size()], value);
    }
    const std::vector<AnyOperand> expected = eagerly.run(constants);
    std::vector<std::vector<Tensor>> ways(1);
    for (const AnyOperand& result : on_device.run(for_device)) ways[0].push_back(result.tensor());
    for (Session& session : sessions) ways.push_back(session.run(feeds, traced.outputs));
    for (size_t way = 0; way < ways.size(); ++way) {
      const std::vector<Tensor>& actual = ways[way];
      for (size_t i = 0; i < actual.size(); ++i) {
        ASSERT_TRUE(is_near(actual[i], expected[i].tensor(), tolerance_for(expected[i].tensor())))
            << "in run " << run << ", way " << way << ", output " << i;
      }
    }
    for (size_t i = 0; i < feeds.size(); ++i) ASSERT_TRUE(identical(feeds[i].value, eagerly.inputs(run)[i]));
  }
}

TEST(RandomPrograms, GiveTheSameResultsOptimizedAsWrittenAndEagerlyOnOneThreadOrTwoOrADevice) {
  const int64_t first = setting("RUNNEL_SEED", 1);
  for (int64_t seed = first; seed < first + setting("RUNNEL_PROGRAMS", 60); ++seed) {
    SCOPED_TRACE(fmt::format("RUNNEL_SEED={}", seed));
    EXPECT_NO_THROW(check_program(seed));
  }
}

}  // namespace
}  // namespace runnel
