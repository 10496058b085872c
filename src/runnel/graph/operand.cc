#include "runnel/graph/operand.h"

#include <ostream>

#include "runnel/compute/device_tensor.h"
#include "runnel/graph/graph.h"

namespace runnel {
namespace {

[[noreturn]] void throw_graph_is_gone(std::string_view what) {
  throw FailedPrecondition(
      "the {}'s graph has been destroyed. Keep a Graph for as long as its nodes are used, and return what a branch, "
      "a loop's body or a traced function makes instead of storing it.",
      what);
}

}  // namespace

AnyOperand::Operand(Environment& eager, std::shared_ptr<const Tensor> value)
    : environment_(&eager), lifetime_(eager.lifetime()), value_(std::move(value)) {}

AnyOperand::Operand(Environment& eager, const std::shared_ptr<DeviceTensor>& value)
    : environment_(&eager), lifetime_(eager.lifetime()), value_(value, &value->outline()), on_device_(value.get()) {}

AnyOperand::Operand(Endpoint endpoint) : endpoint_(endpoint) {
  if (!endpoint.node) return;
  environment_ = endpoint.node->graph;
  lifetime_ = environment_->lifetime();
  if (endpoint.index < 0 || endpoint.index >= std::ssize(endpoint.node->outputs)) {
    throw OutOfRange("node '{}' has {} outputs, so no output {}", endpoint.node->name, endpoint.node->outputs.size(),
                     endpoint.index);
  }
}

Endpoint AnyOperand::endpoint() const {
  if (is_eager()) {
    throw InvalidArgument("the eager operand {} is in no graph. Put it in one with constant(graph, operand.tensor()).",
                          *this);
  }
  if (!valid() || lifetime_.has_ended()) throw_no_environment();
  return endpoint_;
}

void AnyOperand::throw_wrong_type(DType wanted) const {
  throw InvalidArgument("{} is not an operand of {}. Convert it with cast.", *this, wanted);
}

void AnyOperand::throw_no_environment() const {
  if (!valid()) throw InvalidArgument("the operand is empty: it was never given a value");
  if (!is_eager()) throw_graph_is_gone("operand");
  throw FailedPrecondition(
      "the Eager that made {} has been destroyed. Keep it for longer, or put the value in another with "
      "constant(eager, operand.tensor()).",
      *this);
}

const Tensor& AnyOperand::fetched() const {
  if (on_device_) return on_device_->on_host();
  if (!valid()) throw_no_environment();
  throw FailedPrecondition("{} is in a graph, so it has no value yet. Fetch it with a Session.", *this);
}

Operation::Operation(const Node& node) : node_(&node), lifetime_(node.graph->lifetime()) {}

const Node* Operation::node() const {
  if (lifetime_.has_ended()) throw_graph_is_gone("operation");
  return node_;
}

std::string to_string(const AnyOperand& operand) {
  if (!operand.valid()) return "no operand";
  if (operand.is_eager()) return to_string(operand.tensor());
  return fmt::format("'{}' {}{}", operand.endpoint(), operand.dtype(), operand.shape());
}

std::ostream& operator<<(std::ostream& stream, const AnyOperand& operand) { return stream << to_string(operand); }

}  // namespace runnel
