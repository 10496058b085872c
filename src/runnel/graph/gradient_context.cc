#include "runnel/graph/gradient_context.h"

#include "runnel/graph/call.h"
#include "runnel/graph/resources.h"
#include "runnel/graph/slicing.h"
#include "runnel/graph/variable_state.h"
#include "runnel/graph/zero_gradient.h"

namespace runnel {
namespace {

DType variable_dtype(const AnyOperand& handle) {
  if (handle.is_eager()) {
    const VariableState& variable = object_of<VariableState>(handle.tensor());
    const DType dtype = variable.spec().dtype;
    if (dtype == DType::invalid) variable.throw_unset();
    return dtype;
  }
  const std::vector<TensorSpec>& contents = handle.endpoint().info().contents;
  if (contents.empty()) throw InvalidArgument("{} has no zero gradient, since what it names is not known", handle);
  return contents[0].dtype;
}

}  // namespace

AnyOperand zero_gradient(AnyOperand value) {
  if (value.dtype() == DType::resource) {
    value = apply_op("ReadVariableOp", {value}, {{"dtype", variable_dtype(value)}}).outputs[0];
  }
  return apply_op("ZerosLike", {value}).outputs[0];
}

const IndexedSlices& Gradient::slices() const {
  if (!is_sparse()) throw InvalidArgument("the gradient is not sparse. Check is_sparse(), or ask for dense().");
  return parts_;
}

AnyOperand Gradient::dense() const {
  if (!is_sparse()) return parts_.values;
  return apply_op("UnsortedSegmentSum", {parts_.values, parts_.indices, parts_.dense_shape[0]}).outputs[0];
}

GradientContext::GradientContext(const Attrs& attrs, std::span<const AnyOperand> inputs,
                                 std::span<const AnyOperand> outputs, std::vector<Gradient> upstream,
                                 std::vector<bool> needed)
    : attrs_(attrs),
      inputs_(inputs),
      outputs_(outputs),
      upstream_(std::move(upstream)),
      dense_upstream_(outputs.size()),
      needed_(std::move(needed)),
      gradients_(inputs.size()) {}

const AnyOperand& GradientContext::upstream(int output) {
  AnyOperand& dense = dense_upstream_[output];
  if (!dense.valid()) dense = has_upstream(output) ? upstream_[output].dense() : zero_gradient(outputs_[output]);
  return dense;
}

std::vector<AnyOperand> GradientContext::gradients() const {
  std::vector<AnyOperand> dense;
  dense.reserve(gradients_.size());
  for (const Gradient& gradient : gradients_) dense.push_back(gradient.dense());
  return dense;
}

}  // namespace runnel
