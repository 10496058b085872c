#include "runnel/graph/operand.h"

#include <ostream>

#include "runnel/graph/graph.h"

namespace runnel {

AnyOperand::Operand(Endpoint endpoint)
    : environment_(endpoint.node ? endpoint.node->graph : nullptr), endpoint_(endpoint) {
  if (endpoint.node && (endpoint.index < 0 || endpoint.index >= std::ssize(endpoint.node->outputs))) {
    throw OutOfRange("node '{}' has {} outputs, so no output {}", endpoint.node->name, endpoint.node->outputs.size(),
                     endpoint.index);
  }
}

Endpoint AnyOperand::endpoint() const {
  if (!valid()) throw_empty();
  if (is_eager()) {
    throw InvalidArgument("the eager operand {} is in no graph. Put it in one with constant(graph, operand.tensor()).",
                          *this);
  }
  return endpoint_;
}

void AnyOperand::throw_wrong_type(DType wanted) const {
  throw InvalidArgument("{} is not an operand of {}. Convert it with cast.", *this, wanted);
}

void AnyOperand::throw_empty() { throw InvalidArgument("the operand is empty: it was never given a value"); }

void AnyOperand::throw_no_value() const {
  if (!valid()) throw_empty();
  throw FailedPrecondition("{} is in a graph, so it has no value yet. Fetch it with a Session.", *this);
}

std::string to_string(const AnyOperand& operand) {
  if (!operand.valid()) return "no operand";
  if (operand.is_eager()) return to_string(operand.tensor());
  return fmt::format("'{}' {}{}", operand.endpoint(), operand.dtype(), operand.shape());
}

std::ostream& operator<<(std::ostream& stream, const AnyOperand& operand) { return stream << to_string(operand); }

}  // namespace runnel
