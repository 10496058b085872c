#pragma once

#include <mutex>
#include <optional>
#include <shared_mutex>
#include <string>

#include "runnel/ops/containers/named_object.h"

namespace runnel::trees {

/// A resource that one op names and another creates. Until then it is empty.
class CreatedResource : public Object {
 public:
  virtual bool exists() const = 0;
  /// Makes it empty again. Throws `NotFound` if it is so already, unless `may_be_missing`.
  virtual void destroy(bool may_be_missing) = 0;
};

/// Guards a `State`, whose constant `kind` says what it is.
template <class State>
class ResourceOf : public CreatedResource {
 public:
  std::string kind() const override { return std::string(State::kind); }
  bool exists() const override {
    const std::shared_lock lock(mutex_);
    return state_.has_value();
  }
  void destroy(bool may_be_missing) override {
    const std::unique_lock lock(mutex_);
    if (!state_ && !may_be_missing) throw_missing();
    state_.reset();
  }

  /// Does nothing if it exists.
  void create(State state) {
    const std::unique_lock lock(mutex_);
    if (!state_) state_ = std::move(state);
  }
  void read(FunctionRef<void(const State&)> use) const {
    const std::shared_lock lock(mutex_);
    if (!state_) throw_missing();
    use(*state_);
  }
  void change(FunctionRef<void(State&)> use) {
    const std::unique_lock lock(mutex_);
    if (!state_) throw_missing();
    use(*state_);
  }

  static OpSpec handle_op(std::string_view name) {
    OpSpec spec = query_op(name, [](const Attrs& attrs) -> Kernel {
      return [object_name = ObjectName(State::kind, attrs, false)](KernelContext& c) {
        const auto make = []() -> std::shared_ptr<Object> { return std::make_shared<ResourceOf>(); };
        object_name.give_handle(c, make, [](const Object&) {});
      };
    });
    spec.traits.names_resource = true;
    return spec;
  }
  static OpSpec is_initialized_op(std::string_view name) {
    return query_op(name,
                    plain_kernel([](KernelContext& c) { c.set_output(0, scalar(c.object<ResourceOf>(0).exists())); }));
  }

 private:
  [[noreturn]] static void throw_missing() {
    throw NotFound("the {} does not exist. Run the op that creates it first.", State::kind);
  }

  mutable std::shared_mutex mutex_;
  std::optional<State> state_;
};

}  // namespace runnel::trees
