// How often an op is prepared as the shapes of its input change.

#include <gtest/gtest.h>

#include "runnel/graph/op_spec.h"
#include "runnel/graph/registry.h"
#include "runnel/graph/sources.h"
#include "runnel/runtime/eager.h"

namespace runnel {
namespace {

int preparations = 0;

void count_preparation(ShapeContext& c) {
  ++preparations;
  c.set_output(0, c.shape(0));
}

class ChangingShapes : public testing::Test {
 public:
  /// Calls the op once with each size from `first` to `last`, and gives how many of those calls prepared it.
  int preparations_for(int64_t first, int64_t last) {
    preparations = 0;
    for (int64_t size = first; size <= last; ++size) {
      const AnyOperand input = eager_.constant(zeros<float>({size}));
      EXPECT_EQ(eager_.apply(op_, {&input, 1}, {}).outputs[0].tensor().size(), size);
    }
    return preparations;
  }

 private:
  const OpSpec spec_{.name = "Neg", .shape = count_preparation, .kernel = [](const Attrs&) -> Kernel {
                       return [](KernelContext& c) { c.output(0); };
                     }};
  const Op op_{op_named("Neg").signature, spec_};
  Eager eager_;
};

TEST_F(ChangingShapes, AsManyAsFitArePreparedOnce) {
  EXPECT_EQ(preparations_for(1, 32), 32);
  EXPECT_EQ(preparations_for(1, 32), 0);
}

TEST_F(ChangingShapes, MoreThanFitDoNotPushEachOtherOut) {
  EXPECT_EQ(preparations_for(1, 40), 40);
  for (int pass = 0; pass < 5; ++pass) EXPECT_LE(preparations_for(1, 40), 10);
}

TEST_F(ChangingShapes, OneThatKeepsComingTakesThePlaceOfTheOldest) {
  preparations_for(1, 32);
  for (int call = 0; call < 8; ++call) EXPECT_EQ(preparations_for(100, 100), 1);
  EXPECT_EQ(preparations_for(100, 100), 0);
  EXPECT_EQ(preparations_for(2, 32), 0);
  EXPECT_EQ(preparations_for(1, 1), 1);
}

TEST(ChangingTables, EachGivesTheShapeOfItsOwnValues) {
  Eager eager;
  const AnyOperand keys = eager.constant(zeros<int64_t>({5}));
  for (const int64_t width : {2, 3, 2}) {
    const Attrs attrs{{"key_dtype", DType::int64}, {"value_dtype", DType::float32}, {"value_shape", Shape{width}}};
    const AnyOperand table = eager.apply(op_named("AnonymousMutableHashTableOfTensors"), {}, attrs).outputs[0];
    const auto find = [&](int64_t fallback_width) {
      const std::array inputs{table, keys, eager.constant(zeros<float>({fallback_width}))};
      return eager.apply(op_named("LookupTableFindV2"), inputs, {}).outputs[0].tensor();
    };
    // This prepares the op for the very shapes that the next table is called with.
    EXPECT_THROW(find(5 - width), InvalidArgument);
    for (int call = 0; call < 2; ++call) EXPECT_EQ(find(width).shape(), (Shape{5, width}));
  }
}

}  // namespace
}  // namespace runnel
