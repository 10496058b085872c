#include "runnel/runtime/specialising_budget.h"

#include <gtest/gtest.h>

namespace runnel {
namespace {

/// How many of `count` shapes, from `first` on, get a segment when each comes once.
int count_specialised(SpecialisingBudget& budget, size_t first, size_t count) {
  int specialised = 0;
  for (size_t shape = first; shape < first + count; ++shape) specialised += budget.should_specialise(shape) ? 1 : 0;
  return specialised;
}

TEST(SpecialisingBudget, ShapesThatNeverComeBackCostOnlyTheFirstFew) {
  SpecialisingBudget budget;
  EXPECT_EQ(count_specialised(budget, 0, 100'000), 4);
}

TEST(SpecialisingBudget, AShapeThatKeepsComingBackGetsASegmentOnceItWouldHaveRepaidIt) {
  SpecialisingBudget budget;
  count_specialised(budget, 0, 100);
  for (int round = 1; round < SpecialisingBudget::usual_cost; ++round) {
    EXPECT_EQ(count_specialised(budget, 500, 20), 0);
  }
  EXPECT_EQ(count_specialised(budget, 500, 20), 20);
}

TEST(SpecialisingBudget, HitsPayForMoreShapes) {
  SpecialisingBudget budget;
  count_specialised(budget, 0, 100);
  budget.note_hits(2 * SpecialisingBudget::usual_cost);
  EXPECT_EQ(count_specialised(budget, 100, 100), 2);
}

TEST(SpecialisingBudget, SegmentsThatPayWithinARunAreAlwaysMade) {
  SpecialisingBudget budget;
  for (size_t shape = 0; shape < 1000; ++shape) {
    ASSERT_TRUE(budget.should_specialise(shape));
    budget.note_cost(0);
  }
}

TEST(SpecialisingBudget, UnrollingStopsAfterThreeShapesUntilRunsRepayIt) {
  SpecialisingBudget budget;
  for (int i = 0; i < 3; ++i) {
    EXPECT_TRUE(budget.may_unroll());
    budget.note_unrolling();
  }
  EXPECT_FALSE(budget.may_unroll());
  budget.note_hits(SpecialisingBudget::unrolling_cost);
  EXPECT_TRUE(budget.may_unroll());
}

}  // namespace
}  // namespace runnel
