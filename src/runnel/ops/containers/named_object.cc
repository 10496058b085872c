#include "runnel/ops/containers/named_object.h"

#include <atomic>

#include "runnel/graph/variable_state.h"

namespace runnel {

ObjectName::ObjectName(std::string_view kind, const Attrs& attrs, bool handle_is_ref)
    : kind_(kind),
      container_(attrs.get_or<std::string>("container", "")),
      shared_name_(attrs.get_or<std::string>("shared_name", "")),
      shares_node_name_(attrs.get_or("use_node_name_sharing", false)),
      handle_is_ref_(handle_is_ref) {
  if (container_.empty()) container_ = "localhost";  // TensorFlow's default, which a V1 handle shows.
}

std::string ObjectName::name_for(std::string_view node_name) const {
  static std::atomic<uint64_t> private_objects = 0;
  if (!shared_name_.empty()) return shared_name_;
  if (shares_node_name_ && !node_name.empty()) return std::string(node_name);
  return fmt::format("_{}_{}", private_objects++, node_name);
}

void ObjectName::give_handle(KernelContext& c, FunctionRef<std::shared_ptr<Object>()> make,
                             FunctionRef<void(const Object&)> check) const {
  const auto make_handle = [&]() -> std::shared_ptr<Object> {
    const std::string name = name_for(c.node_name());
    std::shared_ptr<Object> object = c.resources().find_or_create(kind_, container_, name, make);
    check(*object);
    return handle_is_ref_ ? name_ref(container_, name).item<Resource>().object : object;
  };
  c.set_output(0, scalar(Resource{shared_name_ == anonymous_name ? make_handle() : c.state<Object>(make_handle)}));
}

std::shared_ptr<Object> ObjectName::find(const KernelContext& c, FunctionRef<std::shared_ptr<Object>()> make) const {
  return c.state<Object>(
      [&] { return c.resources().find_or_create(kind_, container_, name_for(c.node_name()), make); });
}

Tensor name_pair(const std::string& container, const std::string& name) {
  const std::string names[] = {container, name};
  return Tensor::from<std::string>(names, {2});
}

Tensor name_ref(const std::string& container, const std::string& name) {
  auto ref = std::make_shared<VariableState>(name, true, TensorSpec{DType::string, {2}});
  VariableLock(*ref).assign(*ref, name_pair(container, name));
  return scalar(Resource{std::move(ref)});
}

std::shared_ptr<Object> any_named_object(const KernelContext& c, std::string_view kind, int input) {
  const auto* ref = dynamic_cast<const VariableState*>(&any_object_of(c.input(input)));
  if (!ref || !ref->is_ref()) return c.input(input).item<Resource>().object;
  const Tensor handle = ref->read();
  const std::span<const std::string> names = handle.values<std::string>();
  if (names.size() != 2) throw InvalidArgument("the handle to a {} is two strings, not {}", kind, handle);
  const auto missing = [&]() -> std::shared_ptr<Object> { throw NotFound("there is no {} '{}'", kind, names[1]); };
  return c.resources().find_or_create(kind, names[0], names[1], missing);
}

std::function<Kernel(const Attrs&)> without_timeout(std::function<Kernel(const Attrs&)> kernel) {
  return [kernel = std::move(kernel)](const Attrs& attrs) {
    if (const int64_t timeout = attrs.get<int64_t>("timeout_ms"); timeout != -1) {
      throw InvalidArgument("timeout_ms is {}, and must be -1. Give the run a time-out instead.", timeout);
    }
    return kernel(attrs);
  };
}

OpSpec query_op(std::string_view name, std::function<Kernel(const Attrs&)> kernel) {
  return {.name = name,
          .shape = [](ShapeContext& c) { c.set_output(0, {}); },
          .kernel = std::move(kernel),
          .gradient = no_gradient};
}

}  // namespace runnel
