// Counters, mutexes and scratch variables.

#include <atomic>
#include <memory>

#include "runnel/graph/run_state.h"
#include "runnel/graph/variable_state.h"
#include "runnel/ops/variables/variable_update.h"

namespace runnel {
namespace {

void check_counter(const Shape& held) {
  if (held.rank() > 0) throw InvalidArgument("a counter must be a scalar, but the variable has shape {}", held);
}

void count_rule(ShapeContext& c) {
  check_counter(shape_to_update(c, c.output_dtype(0)));
  c.set_output(0, {});
}

Kernel count_kernel(const Attrs& attrs) {
  return [limit = attrs.get<int64_t>("limit")](KernelContext& c) {
    const DType dtype = c.output_dtype(0);
    LockedVariable counter(c, dtype);
    check_counter(counter.value().shape());
    const int64_t count = counter.value().as_index();
    if (count >= limit) throw OutOfRange("the counter has reached its limit of {}", limit);
    const Tensor next = Tensor::from_indices(dtype, Dims{count + 1}, {});
    c.set_output(0, counter.value().copy());
    copy_elements(dtype, next.data(), counter.writable().data(), 1);
  };
}

/// No node can have such a name, so no lasting variable is taken for a temporary one.
std::string temporary_name(std::string_view name) { return fmt::format("{} (temporary)", name); }

/// Two nodes of one scope may not hold one name at a time. Each call of a function is a scope of its own.
void claim_name(RunState& run, std::string_view node_name, const std::shared_ptr<VariableState>& variable) {
  const std::string_view scope = node_name.substr(0, node_name.rfind('/') + 1);
  RunState::Temporary& holder = run.temporaries[fmt::format("{} {}", scope, variable->name())];
  const std::shared_ptr<VariableState> held = holder.variable.lock();
  if (held && holder.node_name != node_name && held->snapshot().value.valid()) {
    throw AlreadyExists("node '{}' has already made variable '{}'. Give each its own var_name.", holder.node_name,
                        variable->name());
  }
  holder = {std::string(node_name), variable};
}

// Only edges lead to the variable, so it belongs to one run and goes with its last use.
Kernel temporary_kernel(const Attrs& attrs) {
  const TensorSpec declared{attrs.get<DType>("dtype"), attrs.get<Shape>("shape")};
  return [declared, name = attrs.get<std::string>("var_name")](KernelContext& c) {
    const auto variable =
        std::make_shared<VariableState>(temporary_name(name.empty() ? c.node_name() : name), true, declared);
    if (RunState* run = RunState::current(); run && !name.empty()) claim_name(*run, c.node_name(), variable);
    VariableLock(*variable).assign(*variable, Tensor::zeros(declared.dtype, declared.shape));
    c.set_output(0, scalar(Resource{variable}));
  };
}

Kernel destroy_temporary_kernel(const Attrs& attrs) {
  return [name = temporary_name(attrs.get<std::string>("var_name"))](KernelContext& c) {
    VariableState& variable = c.variable(0);
    // Inside a function, a node's name comes after those of the calls.
    if (variable.name() != name && !variable.name().ends_with("/" + name)) {
      throw NotFound("var_name asks for variable '{}', but the input is '{}'", name, variable.name());
    }
    VariableLock lock(variable);
    if (!lock.value(variable).valid()) throw NotFound("variable '{}' has already been destroyed", name);
    c.set_output(0, lock.value(variable));
    lock.assign(variable, {});
  };
}

struct Mutex final : Object {
  std::string kind() const override { return "mutex"; }

  std::atomic<bool> is_held = false;
};

/// Wakes a session's waiting runs. The session owns it, so a lock that outlives the session can tell.
struct Bell final : Object {
  explicit Bell(Resources& resources) : resources(resources) {}
  std::string kind() const override { return "bell"; }

  Resources& resources;
};

/// Holds a mutex until it is consumed or nothing refers to it, as when its run fails.
class HeldMutex final : public Object {
 public:
  HeldMutex(std::shared_ptr<Object> mutex, Resources& resources)
      : mutex_(std::static_pointer_cast<Mutex>(std::move(mutex))),
        bell_(resources.find_or_create("bell", "", "", [&] { return std::make_shared<Bell>(resources); })) {}
  HeldMutex(const HeldMutex&) = delete;
  HeldMutex& operator=(const HeldMutex&) = delete;
  ~HeldMutex() override { release(); }
  std::string kind() const override { return "mutex lock"; }

  bool try_acquire() {
    is_holding_ = !mutex_->is_held.exchange(true);
    return is_holding_;
  }
  void release() {
    if (!is_holding_.exchange(false)) return;
    mutex_->is_held = false;
    if (const auto bell = bell_.lock()) static_cast<Bell&>(*bell).resources.notify();
  }

 private:
  std::shared_ptr<Mutex> mutex_;
  std::weak_ptr<Object> bell_;
  std::atomic<bool> is_holding_ = false;
};

Kernel mutex_kernel(const Attrs& attrs) {
  return [container = attrs.get<std::string>("container"),
          name = attrs.get<std::string>("shared_name")](KernelContext& c) {
    const auto make = [] { return std::make_shared<Mutex>(); };
    c.set_output(0, scalar(Resource{c.resources().find_or_create("mutex", container, name, make)}));
  };
}

void lock_kernel(KernelContext& c) {
  c.object<Mutex>(0);
  const auto lock = std::make_shared<HeldMutex>(c.input(0).item<Resource>().object, c.resources());
  if (!lock->try_acquire()) return c.suspend();
  c.set_output(0, scalar(Variant{lock}));
}

void gives_scalar(ShapeContext& c) { c.set_output(0, {}); }

}  // namespace

OpTable coordination_ops() {
  return {
      {.name = "CountUpTo", .shape = count_rule, .kernel = count_kernel},
      {.name = "ResourceCountUpTo", .shape = count_rule, .kernel = count_kernel},
      {.name = "TemporaryVariable",
       .shape = [](ShapeContext& c) { c.set_output(0, c.attr<Shape>("shape")); },
       .kernel = temporary_kernel},
      {.name = "DestroyTemporaryVariable",
       .shape = [](ShapeContext& c) { c.set_output(0, c.shape(0)); },
       .kernel = destroy_temporary_kernel},
      {.name = "MutexV2", .shape = gives_scalar, .kernel = mutex_kernel, .traits = {.names_resource = true}},
      {.name = "MutexLock", .shape = gives_scalar, .kernel = plain_kernel(lock_kernel), .traits = {.blocks = true}},
      {.name = "ConsumeMutexLock",
       .shape = [](ShapeContext& c) { c.with_rank(0, 0, "the lock"); },
       .kernel = plain_kernel([](KernelContext& c) { c.object<HeldMutex>(0).release(); })},
  };
}

}  // namespace runnel
