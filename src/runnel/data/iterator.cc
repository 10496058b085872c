#include "runnel/data/iterator.h"

#include "runnel/data/building.h"
#include "runnel/data/dataset.h"
#include "runnel/graph/call.h"
#include "runnel/graph/scope.h"
#include "runnel/graph/spec_attrs.h"

namespace runnel::data {
namespace {

/// Outside functions, a graph's handle must name the same iterator in every run.
Operand<Resource> new_handle(Scope scope, const std::vector<TensorSpec>& specs) {
  const bool lasts = lasts_across_runs(scope);
  const Attrs attrs = spec_attrs(specs, lasts ? Attrs{{"shared_name", ""}, {"container", ""}} : Attrs());
  return Operand<Resource>(apply_op(scope, lasts ? "IteratorV2" : "AnonymousIteratorV3", {}, attrs).outputs[0]);
}

}  // namespace

AnyIterator::Iterator(Scope scope, std::vector<TensorSpec> specs)
    : handle_(new_handle(scope, specs)), specs_(std::move(specs)) {}

AnyIterator::Iterator(Scope scope, const AnyDataset& dataset) : Iterator(scope, dataset.pipeline().build(scope)) {}

AnyIterator::Iterator(Scope scope, const BuiltDataset& dataset) : Iterator(scope, dataset.specs) {
  dataset_ = dataset.handle;
  if (!lasts_across_runs(scope)) initializer();
}

AnyIterator AnyIterator::from_string_handle(const AnyOperand& string_handle, std::vector<TensorSpec> specs) {
  const AnyOperand handle = apply_op("IteratorFromStringHandleV2", {string_handle}, spec_attrs(specs)).outputs[0];
  return {Operand<Resource>(handle), std::move(specs)};
}

Operand<std::string> AnyIterator::string_handle() const {
  return Operand<std::string>(apply_op("IteratorToStringHandle", {handle_}).outputs[0]);
}

Operation AnyIterator::initializer() const {
  if (!dataset_.valid()) throw FailedPrecondition("the iterator has no dataset of its own. Give it one with `start`.");
  return apply_op("MakeIterator", {dataset_, handle_}).operation;
}

Operation AnyIterator::start(const AnyDataset& dataset) const {
  return apply_op("MakeIterator", {dataset.handle(handle_.scope()), handle_}).operation;
}

Operands AnyIterator::next() const { return apply_op("IteratorGetNext", {handle_}, spec_attrs(specs_)).outputs; }

std::optional<Operands> AnyIterator::try_next() const {
  if (!current_environment(handle_.environment()).is_eager()) {
    throw InvalidArgument("only eager code can tell the end of a dataset at once. In a graph, use `next`.");
  }
  try {
    return next();
  } catch (const OutOfRange&) {
    return std::nullopt;
  }
}

Operation AnyIterator::dispose() const {
  const AnyOperand deleter = current_environment(handle_.environment()).constant(Tensor(DType::variant, {}));
  return apply_op("DeleteIterator", {handle_, deleter}).operation;
}

Operand<std::string> AnyIterator::save() const {
  return Operand<std::string>(apply_op("SerializeTensor", apply_op("SerializeIterator", {handle_}).outputs).outputs[0]);
}

Operation AnyIterator::restore(const AnyOperand& state) const {
  const AnyOperand parsed = apply_op("ParseTensor", {state}, {{"out_type", DType::variant}}).outputs[0];
  const ControlDependencies after(handle_.scope(), {dataset_.valid() ? NodeRef(initializer()) : NodeRef(parsed)});
  return apply_op("DeserializeIterator", {handle_, parsed}).operation;
}

Saveable AnyIterator::saveable(std::string name) const {
  return {.name = std::move(name),
          .save = [self = *this] { return Operands{self.save()}; },
          .restore = [self = *this](const Operands& state) { return self.restore(state[0]); },
          .shape = {}};
}

}  // namespace runnel::data
