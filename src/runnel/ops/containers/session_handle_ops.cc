// Tensors that a session keeps from one run to the next.

#include "runnel/graph/op_spec.h"
#include "runnel/ops/containers/handle_store.h"
#include "runnel/ops/containers/named_object.h"

namespace runnel {
namespace {

std::shared_ptr<HandleStore> kept_tensors(const KernelContext& c) {
  const auto make = [] { return std::make_shared<HandleStore>(); };
  return std::static_pointer_cast<HandleStore>(c.resources().find_or_create("session tensors", "", "", make));
}

void keep_kernel(KernelContext& c) {
  // Clients read the device from the handle's last field, to place the ops that use it.
  const std::string name = HandleStore::new_name(c.node_name()) + ";/job:localhost/replica:0/task:0/device:CPU:0";
  kept_tensors(c)->put(name, c.take_input(0));
  c.set_output(0, scalar(name));
}

void keep_as_resource_kernel(KernelContext& c) {
  c.set_output(0, scalar(Resource{std::make_shared<KeptTensor>(c.take_input(0))}));
}

void handle_rule(ShapeContext& c) { c.with_rank(0, 0, "the handle"); }

[[noreturn]] void throw_missing(const std::string& name) {
  throw InvalidArgument("the session keeps no tensor under {:?}. It has been deleted, or is another session's.", name);
}

void find_kernel(KernelContext& c) {
  const std::string& name = c.input(0).item<std::string>();
  Tensor value = kept_tensors(c)->find(name);
  if (!value.valid()) throw_missing(name);
  c.set_output(0, std::move(value));
}

void delete_kernel(KernelContext& c) {
  const std::string& name = c.input(0).item<std::string>();
  if (!kept_tensors(c)->erase(name)) throw_missing(name);
}

}  // namespace

OpTable session_handle_ops() {
  return {
      query_op("GetSessionHandle", plain_kernel(keep_kernel)),
      query_op("GetSessionHandleV2", plain_kernel(keep_as_resource_kernel)),
      {.name = "GetSessionTensor", .shape = handle_rule, .kernel = plain_kernel(find_kernel), .gradient = no_gradient},
      {.name = "DeleteSessionTensor", .shape = handle_rule, .kernel = plain_kernel(delete_kernel)},
  };
}

}  // namespace runnel
