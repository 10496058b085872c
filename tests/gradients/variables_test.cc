#include "gradients/table.h"

namespace runnel::gradient_table {

GRADIENT_ROWS(variables) {
  const Attrs of_doubles{{"dtype", DType::float64}};
  row("ReadVariableOp", {variable(normal({2, 3}))}, of_doubles);
  row("ResourceGather", {variable(normal({4, 2})), ints({{3, 0}, {3, 1}})}, of_doubles);
  row("ResourceGatherNd", {variable(normal({3, 2})), ints({{2, 1}, {0, 0}})}, of_doubles);
}

}  // namespace runnel::gradient_table
