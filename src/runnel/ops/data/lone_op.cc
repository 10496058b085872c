#include "runnel/ops/data/lone_op.h"

namespace runnel::datasets {
namespace {

Attrs with_defaults(const Op& op, Attrs attrs) {
  for (const AttrDef& attr : op.signature.attrs) {
    if (attr.default_value && !attrs.find(attr.name)) attrs.set(attr.name, *attr.default_value);
  }
  return attrs;
}

}  // namespace

LoneOp::LoneOp(std::string_view name, Attrs attrs)
    : op_(op_named(name), with_defaults(op_named(name), std::move(attrs))) {}

Element LoneOp::operator()(Element inputs) const {
  SmallVector<KernelContext::Input, 8> slots;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (const DType wanted = op_.input_types()[i].dtype; inputs[i].dtype() != wanted) {
      throw InvalidArgument("a dataset gave {} where {} was declared", inputs[i], wanted);
    }
    slots.push_back({&inputs[i], true});
  }
  Element outputs(op_.output_types().size());
  op_.run({ThreadPool::serial(), no_resources_, ""}, slots, outputs);
  for (Tensor& output : outputs) output = std::move(output).retained();
  return outputs;
}

}  // namespace runnel::datasets
