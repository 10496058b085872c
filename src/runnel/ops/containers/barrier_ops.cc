// Barriers, which gather the components of a tuple one at a time under a key, and release it once it is whole.

#include <algorithm>
#include <limits>
#include <unordered_map>

#include "runnel/ops/array/moving.h"
#include "runnel/ops/containers/named_object.h"
#include "runnel/ops/containers/queue.h"

namespace runnel {
namespace {

using Attempt = Queue::Attempt;

constexpr std::string_view barrier_kind = "barrier";
/// Each tuple starts with the number of the insertion that brought its key, and the key.
constexpr int first_value = 2;

class Barrier final : public Object {
 public:
  explicit Barrier(const Queue::Options& options) : ready_(std::make_shared<Queue>(options)) {}
  std::string kind() const override { return std::string(barrier_kind); }

  /// The whole tuples, oldest first. It is closed once no more can come.
  const std::shared_ptr<Queue>& ready() const { return ready_; }

  int64_t incomplete_size() const {
    const std::scoped_lock lock(mutex_);
    return std::ssize(incomplete_);
  }

  void insert(std::span<const std::string> keys, int64_t component, const Tensor& values, Resources& resources) {
    const Shape row = checked_row(component, values);
    const std::scoped_lock lock(mutex_);
    if (state_ == State::cancelled) throw Cancelled("the barrier is closed, and its pending insertions are cancelled");
    const int64_t insertion = next_insertion_;
    int64_t offset = 0;
    for (const std::string& key : keys) {
      Queue::Element& tuple = tuple_of(key, insertion);
      Tensor& slot = tuple[first_value + component];
      if (slot.valid()) throw InvalidArgument("key {:?} already has a value for component {}", key, component);
      slot = values.view(std::exchange(offset, offset + row.size()), row);
      if (std::ranges::all_of(tuple, &Tensor::valid)) release(key, resources);
    }
  }

  /// A barrier that has been closed can still be cancelled.
  void close(bool cancels, Resources& resources) {
    const std::scoped_lock lock(mutex_);
    const State next = cancels ? State::cancelled : State::closed;
    if (state_ >= next) throw Cancelled("the barrier is closed already");
    state_ = next;
    if (cancels) incomplete_.clear();
    if (incomplete_.empty()) ready_->abort(resources);
  }

  /// How many tuples to wait for. Throws `OutOfRange` if they can never come.
  int64_t batch_size(int64_t wanted, bool may_be_short) const {
    const std::scoped_lock lock(mutex_);
    if (state_ == State::open) return wanted;
    const int64_t available = ready_->size() + (may_be_short ? 0 : std::ssize(incomplete_));
    if (available == 0 || (available < wanted && !may_be_short)) {
      throw OutOfRange("the barrier is closed and has {} tuples left, fewer than the {} asked for", available, wanted);
    }
    return std::min(wanted, available);
  }

 private:
  enum class State : uint8_t { open, closed, cancelled };

  Shape checked_row(int64_t component, const Tensor& values) const {
    const auto specs = std::span(ready_->options().components).subspan(first_value);
    if (component < 0 || component >= std::ssize(specs)) {
      throw InvalidArgument("component_index {} is out of range for {} components", component, specs.size());
    }
    const TensorSpec given{values.dtype(), without_axis(values.shape(), 0)};
    const TensorSpec& spec = specs[component];
    if (given.dtype != spec.dtype || (values.shape()[0] > 0 && given.shape != spec.shape)) {
      throw InvalidArgument("component {} of the barrier is {}{}, not {}{}", component, spec.dtype, spec.shape,
                            given.dtype, given.shape);
    }
    if (values.shape()[0] > 0 && values.size() == 0) {
      throw InvalidArgument("a barrier takes no values without elements, such as those of shape {}", given.shape);
    }
    return given.shape;
  }

  Queue::Element& tuple_of(const std::string& key, int64_t insertion) {
    if (const auto found = incomplete_.find(key); found != incomplete_.end()) return found->second;
    if (state_ != State::open) throw Cancelled("the barrier is closed, and takes no new key such as {:?}", key);
    next_insertion_ = insertion + 1;
    Queue::Element& tuple = incomplete_[key] = {scalar(insertion), scalar(key)};
    tuple.resize(ready_->options().components.size());
    return tuple;
  }

  /// The queue has no limit and no other producer, so this never waits.
  void release(const std::string& key, Resources& resources) {
    Attempt(ready_, Attempt::End::back, resources, {std::move(incomplete_.extract(key).mapped())}).enqueue();
    if (state_ != State::open && incomplete_.empty()) ready_->abort(resources);
  }

  const std::shared_ptr<Queue> ready_;
  mutable std::mutex mutex_;
  std::unordered_map<std::string, Queue::Element> incomplete_;
  int64_t next_insertion_ = std::numeric_limits<int64_t>::min();
  State state_ = State::open;
};

Queue::Options read_options(const Attrs& attrs) {
  const auto& dtypes = attrs.get<std::vector<DType>>("component_types");
  const auto& shapes = attrs.get<std::vector<Shape>>("shapes");
  if (shapes.size() != dtypes.size() || !std::ranges::all_of(shapes, &Shape::is_known)) {
    throw InvalidArgument("shapes must give a fully known shape for each of the {} components", dtypes.size());
  }
  if (const int64_t capacity = attrs.get<int64_t>("capacity"); capacity != -1) {
    throw InvalidArgument("a barrier's capacity must be -1, not {}. Put a bounded queue before it instead.", capacity);
  }
  Queue::Options options{.components = {{DType::int64, {}}, {DType::string, {}}}, .kind = Queue::Kind::priority};
  for (size_t i = 0; i < dtypes.size(); ++i) options.components.push_back({dtypes[i], shapes[i]});
  return options;
}

Kernel barrier_kernel(const Attrs& attrs) {
  return [options = read_options(attrs), name = ObjectName(barrier_kind, attrs, true)](KernelContext& c) {
    const auto make = [&] { return std::make_shared<Barrier>(options); };
    name.give_handle(c, make, [&](const Object& barrier) {
      if (static_cast<const Barrier&>(barrier).ready()->options().serves(options)) return;
      throw InvalidArgument("a barrier of this shared_name exists with other types or shapes. Use another name.");
    });
  };
}

std::shared_ptr<Barrier> barrier_of(const KernelContext& c) { return named_object<Barrier>(c, barrier_kind); }

void insert_rule(ShapeContext& c) {
  const Shape keys = c.with_rank(1, 1, "keys");
  if (const Shape& values = c.with_min_rank(2, 1, "values"); !keys.compatible_with({values[0]})) {
    throw InvalidArgument("values {} need one row for each of the keys {}", values, keys);
  }
}

Kernel insert_kernel(const Attrs& attrs) {
  return [component = attrs.get<int64_t>("component_index")](KernelContext& c) {
    barrier_of(c)->insert(c.input(1).values<std::string>(), component, c.input(2).retained(), c.resources());
  };
}

void take_rule(ShapeContext& c) {
  c.with_rank(1, 0, "num_elements");
  for (const int output : {0, 1}) c.set_output(output, {unknown});
}

struct Taking {
  Taking(const Barrier& barrier, int64_t wanted, bool may_be_short, Resources& resources)
      : count(barrier.batch_size(wanted, may_be_short)), turn(barrier.ready(), Attempt::End::front, resources) {}

  int64_t count;
  Attempt turn;
};

Kernel take_kernel(const Attrs& attrs) {
  return [may_be_short = attrs.get<bool>("allow_small_batch")](KernelContext& c) {
    auto& [count, turn] = c.pending<Taking>([&] {
      const std::shared_ptr<Barrier> barrier = barrier_of(c);
      barrier->ready()->check_dtypes(c.output_count(), [&](int i) { return c.output_dtype(i); });
      const int64_t wanted = c.input(1).as_index();
      if (wanted < 0) throw InvalidArgument("cannot take {} tuples", wanted);
      return std::make_shared<Taking>(*barrier, wanted, may_be_short, c.resources());
    });
    if (count > 0 && !turn.dequeue(count, may_be_short ? 1 : count)) return c.suspend();
    turn.give_batch(c);
  };
}

Kernel close_kernel(const Attrs& attrs) {
  return [cancels = attrs.get<bool>("cancel_pending_enqueues")](KernelContext& c) {
    barrier_of(c)->close(cancels, c.resources());
  };
}

void ready_size_kernel(KernelContext& c) {
  c.set_output(0, scalar(static_cast<int32_t>(barrier_of(c)->ready()->size())));
}

void incomplete_size_kernel(KernelContext& c) {
  c.set_output(0, scalar(static_cast<int32_t>(barrier_of(c)->incomplete_size())));
}

}  // namespace

OpTable barrier_ops() {
  return {
      {.name = "Barrier",
       .shape = [](ShapeContext& c) { c.set_output(0, {2}); },
       .kernel = barrier_kernel,
       .gradient = no_gradient,
       .traits = {.names_resource = true}},
      {.name = "BarrierInsertMany", .shape = insert_rule, .kernel = insert_kernel},
      {.name = "BarrierTakeMany",
       .shape = take_rule,
       .kernel = without_timeout(take_kernel),
       .gradient = no_gradient,
       .traits = {.blocks = true}},
      {.name = "BarrierClose", .kernel = close_kernel},
      query_op("BarrierReadySize", plain_kernel(ready_size_kernel)),
      query_op("BarrierIncompleteSize", plain_kernel(incomplete_size_kernel)),
  };
}

}  // namespace runnel
