#pragma once

// Tables, queues and the like have names. A V2 op's handle to one is a resource, and a V1 op's is a ref to two strings:
// the name of its container and its own.

#include <memory>
#include <string>
#include <string_view>

#include "runnel/graph/op_spec.h"

namespace runnel {

/// The name that an op's attributes give to the object that it makes.
class ObjectName {
 public:
  /// `kind` is a constant such as "queue". Each kind has its own names.
  ObjectName(std::string_view kind, const Attrs& attrs, bool handle_is_ref);

  /// Sets output 0 to the handle. On the op's first run it finds or makes the object, and has `check` look at it.
  void give_handle(KernelContext& c, FunctionRef<std::shared_ptr<Object>()> make,
                   FunctionRef<void(const Object&)> check) const;
  /// The object itself, found or made on the op's first run, for an op that has no handle.
  std::shared_ptr<Object> find(const KernelContext& c, FunctionRef<std::shared_ptr<Object>()> make) const;

 private:
  std::string name_for(std::string_view node_name) const;

  std::string_view kind_;
  std::string container_;
  std::string shared_name_;
  bool shares_node_name_;
  bool handle_is_ref_;
};

/// The two strings that name an object, and a V1 handle that holds them.
Tensor name_pair(const std::string& container, const std::string& name);
Tensor name_ref(const std::string& container, const std::string& name);

/// The object that an input is a handle to, in either form.
std::shared_ptr<Object> any_named_object(const KernelContext& c, std::string_view kind, int input = 0);

template <class T>
std::shared_ptr<T> named_object(const KernelContext& c, std::string_view kind, int input = 0) {
  const std::shared_ptr<Object> object = any_named_object(c, kind, input);
  std::shared_ptr<T> typed = std::dynamic_pointer_cast<T>(object);
  if (!typed) throw_wrong_object(*object);
  return typed;
}

/// `OpSpec::kernel` for a blocking op with a `timeout_ms` attribute, which TensorFlow has never let anyone set.
std::function<Kernel(const Attrs&)> without_timeout(std::function<Kernel(const Attrs&)> kernel);

/// An op that gives one scalar, such as a container's size.
OpSpec query_op(std::string_view name, std::function<Kernel(const Attrs&)> kernel);

}  // namespace runnel
