#include "gradients/table.h"

namespace runnel::gradient_table {

GRADIENT_ROWS(optional) {
  // The optional is unwrapped twice, so that two gradients of it are added, and each has zeros for one part.
  row("OptionalFromValue", {normal({2}), normal({})}, [](const Operands& x) {
    const AnyOperand both = op("OptionalFromValue", {x[0], x[1]});
    const Attrs parts{{"output_types", std::vector{DType::float64, DType::float64}},
                      {"output_shapes", std::vector{Shape{2}, Shape{}}}};
    return ops("OptionalGetValue", {both}, parts)[0] * ops("OptionalGetValue", {both}, parts)[1];
  }).also({"OptionalGetValue"});
  row("Print", {normal({3}), ints(1)}, {{"first_n", 0}});
  row("DebugIdentityV2", {normal({3})});
}

}  // namespace runnel::gradient_table
