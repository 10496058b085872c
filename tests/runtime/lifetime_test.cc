// Handles that are kept for longer than what they point to.

#include <optional>

#include "runtime/plan_testing.h"

namespace runnel {
namespace {

TEST(Lifetime, AnOperandOfADestroyedGraphThrows) {
  std::optional<Graph> graph(std::in_place);
  const auto x = constant(*graph, 1.0F);
  const Operation node(*x.endpoint().node);
  graph.emplace();  // Another graph, at the same address.
  Session session(*graph);

  const char* const text = "graph has been destroyed";
  expect_throws<FailedPrecondition>([&] { x + 1; }, text);
  expect_throws<FailedPrecondition>([&] { constant(*graph, 1.0F) + x; }, text);
  expect_throws<FailedPrecondition>([&] { x.shape(); }, text);
  expect_throws<FailedPrecondition>([&] { session.run({}, x); }, text);
  expect_throws<FailedPrecondition>([&] { session.run({}, node); }, text);
  expect_near(session.run({}, constant(*graph, 2.0F) + 1), scalar(3.0F));
}

TEST(Lifetime, AnOperandOfADestroyedEagerKeepsOnlyItsValue) {
  std::optional<Eager> eager(std::in_place);
  const auto x = constant(*eager, 2.0F) * 3;
  eager.emplace();

  expect_throws<FailedPrecondition>([&] { x + 1; }, "has been destroyed");
  EXPECT_EQ(x.item(), 6);
  expect_near(constant<float>(*eager, x.tensor()) + 1, scalar(7.0F));
}

TEST(Lifetime, ASessionOfADestroyedGraphThrows) {
  auto graph = std::make_unique<Graph>();
  const std::vector<Endpoint> fetches{(constant(*graph, 1.0F) + 1).endpoint()};
  Session session(*graph);
  expect_near(session.run({}, fetches)[0], scalar(2.0F));
  graph.reset();

  const char* const text = "graph has been destroyed";
  expect_throws<FailedPrecondition>([&] { session.run({}, fetches); }, text);
  expect_throws<FailedPrecondition>([&] { session.start_partial_run({}, fetches); }, text);
  expect_throws<FailedPrecondition>([&] { session.missing_ops({}, fetches); }, text);
}

}  // namespace
}  // namespace runnel
