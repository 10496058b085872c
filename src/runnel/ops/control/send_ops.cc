// Send and Recv, which meet by name within one run, or within one eager environment.

#include "runnel/graph/op_spec.h"
#include "runnel/graph/run_state.h"

namespace runnel {
namespace {

Mailbox& mailbox_of(const KernelContext& c) {
  if (RunState* run = RunState::current()) return run->mailbox;
  return static_cast<Mailbox&>(
      *c.resources().find_or_create("mailbox", "", "sent", [] { return std::make_shared<Mailbox>(); }));
}

Kernel send_kernel(const Attrs& attrs) {
  return [key = Mailbox::key_of(attrs)](KernelContext& c) {
    mailbox_of(c).put(key, c.take_input(0));
    c.resources().notify();
  };
}

Kernel receive_kernel(const Attrs& attrs) {
  return [key = Mailbox::key_of(attrs)](KernelContext& c) {
    Tensor value = mailbox_of(c).take(key);
    if (!value.valid()) return c.suspend();
    if (value.dtype() != c.output_dtype(0)) {
      throw InvalidArgument("{} was sent as {}, but tensor_type is {}", key, value.dtype(), c.output_dtype(0));
    }
    c.set_output(0, std::move(value));
  };
}

}  // namespace

OpTable send_ops() {
  return {{.name = "Send", .kernel = send_kernel},
          {.name = "Recv", .kernel = receive_kernel, .traits = {.blocks = true}}};
}

}  // namespace runnel
