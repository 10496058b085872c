#include "runnel/graph/kernel_context.h"

#include "runnel/graph/variable_state.h"

namespace runnel {

Tensor KernelContext::take_input(int input) {
  const Input& slot = inputs_[input];
  return slot.is_last_use ? std::move(*slot.tensor).retained() : slot.tensor->retained();
}

VariableState& KernelContext::variable(int input) const { return object<VariableState>(input); }

Tensor& KernelContext::output(int output) {
  return outputs_[output].valid() ? outputs_[output] : allocate_output(output, output_shape(output));
}

Tensor& KernelContext::allocate_output(int output, Shape shape) {
  Tensor& slot = outputs_[output];
  if (!slot.valid() || slot.shape() != shape) slot = Tensor(output_dtype(output), std::move(shape));
  return slot;
}

void KernelContext::set_output(int output, Tensor value) { outputs_[output] = std::move(value); }

}  // namespace runnel
