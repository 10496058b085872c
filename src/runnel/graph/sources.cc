#include "runnel/graph/sources.h"

#include "runnel/graph/scope.h"

namespace runnel::detail {

AnyOperand make_placeholder(Scope scope, std::string_view name, DType dtype, Shape shape) {
  if (scope.environment().is_eager()) {
    throw InvalidArgument("placeholder '{}' needs a graph, since nothing feeds eager code. Use a constant.", name);
  }
  const ExactName exact(scope, name);
  return apply_op(scope, "Placeholder", {}, {{"dtype", dtype}, {"shape", std::move(shape)}}).outputs[0];
}

}  // namespace runnel::detail
