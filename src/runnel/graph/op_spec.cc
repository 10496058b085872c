#include "runnel/graph/op_spec.h"

namespace runnel {

std::function<Kernel(const Attrs&)> plain_kernel(void (*kernel)(KernelContext&)) {
  return [kernel](const Attrs&) { return Kernel(kernel); };
}

void no_gradient(GradientContext& /*context*/) {}

bool has_kernel(const Op& op) {
  const OpSpec& spec = op.spec;
  return spec.kernel || spec.work || spec.stages || spec.traits.views_input || spec.traits.reads_only_shapes ||
         spec.traits.is_structure;
}

}  // namespace runnel
