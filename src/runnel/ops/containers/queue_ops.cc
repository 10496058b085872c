// Blocking queues. Input 0 of every op but the first is a queue's handle.

#include <algorithm>
#include <string>

#include "runnel/ops/array/moving.h"
#include "runnel/ops/containers/named_object.h"
#include "runnel/ops/containers/queue.h"

namespace runnel {
namespace {

using Attempt = Queue::Attempt;
using Kind = Queue::Kind;

constexpr std::string_view queue_kind = "queue";

std::vector<TensorSpec> read_components(const Attrs& attrs, Kind kind) {
  const auto& dtypes = attrs.get<std::vector<DType>>("component_types");
  const auto& shapes = attrs.get<std::vector<Shape>>("shapes");
  const bool has_each = shapes.size() == dtypes.size();
  if (kind == Kind::padding) {
    if (!has_each || !std::ranges::all_of(shapes, &Shape::has_rank)) {
      throw InvalidArgument("shapes must give at least the rank of each of the {} components", dtypes.size());
    }
  } else if (!shapes.empty() && (!has_each || !std::ranges::all_of(shapes, &Shape::is_known))) {
    throw InvalidArgument("shapes must be empty, or a fully known shape for each of the {} components", dtypes.size());
  }
  std::vector<TensorSpec> components;
  if (kind == Kind::priority) components.push_back({DType::int64, {}});
  for (size_t i = 0; i < dtypes.size(); ++i) {
    components.push_back({dtypes[i], shapes.empty() ? Shape::unknown_rank() : shapes[i]});
  }
  return components;
}

Queue::Options read_options(const Attrs& attrs, Kind kind) {
  Queue::Options options{read_components(attrs, kind), std::max(attrs.get<int64_t>("capacity"), unknown), kind};
  if (kind != Kind::shuffling) return options;
  const int64_t kept = options.min_after_dequeue = attrs.get<int64_t>("min_after_dequeue");
  if (kept < 0 || (options.capacity != unknown && kept >= options.capacity)) {
    throw InvalidArgument("min_after_dequeue is {}, but must be from 0 to below the capacity {}", kept,
                          options.capacity);
  }
  options.seeds = {attrs.get<int64_t>("seed"), attrs.get<int64_t>("seed2")};
  return options;
}

Kernel queue_kernel(const Attrs& attrs, Kind kind, bool handle_is_ref) {
  return [options = read_options(attrs, kind), name = ObjectName(queue_kind, attrs, handle_is_ref),
          shared_name = attrs.get<std::string>("shared_name")](KernelContext& c) {
    const auto make = [&] { return std::make_shared<Queue>(options); };
    name.give_handle(c, make, [&](const Object& queue) {
      if (static_cast<const Queue&>(queue).options().serves(options)) return;
      throw InvalidArgument(
          "queue '{}' exists with another order, types, shapes, capacity or seeds. Use another shared_name.",
          shared_name);
    });
  };
}

std::shared_ptr<Queue> queue_of(const KernelContext& c) { return named_object<Queue>(c, queue_kind); }

/// This op's attempt, which on the first call joins the line with the elements that `held()` gives.
Attempt& attempt(KernelContext& c, Attempt::End end, FunctionRef<std::deque<Queue::Element>()> held) {
  return c.pending<Attempt>([&] { return std::make_shared<Attempt>(queue_of(c), end, c.resources(), held()); });
}

Attempt& attempt(KernelContext& c, Attempt::End end) {
  return attempt(c, end, [] { return std::deque<Queue::Element>(); });
}

/// The queue's components, after checking them against the op's `count` types.
const std::vector<TensorSpec>& checked_components(const KernelContext& c, int count, FunctionRef<DType(int)> dtype) {
  const Queue& queue = *queue_of(c);
  queue.check_dtypes(count, dtype);
  return queue.options().components;
}

/// The inputs after the handle, each of which must have the shape `leading` and then its component's.
Queue::Element checked_inputs(const KernelContext& c, const Shape& leading) {
  const auto& components = checked_components(c, c.input_count() - 1, [&](int i) { return c.input(i + 1).dtype(); });
  Queue::Element inputs;
  for (int i = 0; i < std::ssize(components); ++i) {
    const Tensor& input = c.input(i + 1);
    const Shape expected = concatenate(leading, components[i].shape);
    if (!expected.compatible_with(input.shape())) {
      throw InvalidArgument("component {} has shape {}, but the queue takes {}", i, input.shape(), expected);
    }
    inputs.push_back(input.retained());
  }
  return inputs;
}

void enqueue_kernel(KernelContext& c) {
  const auto one_element = [&] { return std::deque<Queue::Element>(1, checked_inputs(c, {})); };
  if (!attempt(c, Attempt::End::back, one_element).enqueue()) c.suspend();
}

void enqueue_many_rule(ShapeContext& c) {
  int64_t count = unknown;
  for (int i = 1; i < c.input_count(); ++i) {
    const int64_t rows = c.with_min_rank(i, 1, "each component")[0];
    if (rows != unknown && count != unknown && rows != count) {
      throw InvalidArgument("every component must have {} rows, but one has shape {}", count, c.shape(i));
    }
    count = std::max(count, rows);
  }
}

void enqueue_many_kernel(KernelContext& c) {
  const int64_t count = c.input(1).shape()[0];
  Attempt& turn = attempt(c, Attempt::End::back, [&] {
    const Queue::Element batches = checked_inputs(c, {count});
    std::deque<Queue::Element> elements(count);
    for (const Tensor& batch : batches) {
      const Shape row = without_axis(batch.shape(), 0);
      for (int64_t i = 0; i < count; ++i) elements[i].push_back(batch.view(i * row.size(), row));
    }
    return elements;
  });
  if (count > 0 && !turn.enqueue()) c.suspend();
}

void set_dequeued_shapes(ShapeContext& c, const Shape& leading) {
  if (std::ssize(c.contents(0)) != c.output_count()) return;
  for (int i = 0; i < c.output_count(); ++i) c.set_output(i, concatenate(leading, c.contents(0)[i].shape));
}

void dequeue_many_rule(ShapeContext& c) {
  const std::optional<int64_t> count = c.index(1);
  set_dequeued_shapes(c, {std::max(count.value_or(unknown), unknown)});
}

const std::vector<TensorSpec>& checked_outputs(const KernelContext& c) {
  return checked_components(c, c.output_count(), [&](int i) { return c.output_dtype(i); });
}

void dequeue_kernel(KernelContext& c) {
  checked_outputs(c);
  Attempt& turn = attempt(c, Attempt::End::front);
  if (turn.dequeue(1, 1)) {
    for (int i = 0; i < c.output_count(); ++i) c.set_output(i, std::move(turn.held().front()[i]));
    turn.held().clear();
  } else {
    c.suspend();
  }
}

void dequeue_batch(KernelContext& c, bool may_be_short) {
  const std::vector<TensorSpec>& components = checked_outputs(c);
  const int64_t wanted = c.input(1).as_index();
  if (wanted < 0) throw InvalidArgument("cannot dequeue {} elements", wanted);
  if (!components.back().shape.has_rank()) {
    throw InvalidArgument("only a queue whose elements have one shape gives batches. Set its shapes attribute.");
  }
  Attempt& turn = attempt(c, Attempt::End::front);
  if (wanted > 0 && !turn.dequeue(wanted, may_be_short ? 1 : wanted)) return c.suspend();
  turn.give_batch(c);
}

/// Gives the queue a name by which a V1 handle can find it.
void fake_queue_kernel(KernelContext& c) {
  const std::shared_ptr<Queue> queue = queue_of(c);
  const std::string name = fmt::format("_at_{}", static_cast<const void*>(queue.get()));
  c.resources().find_or_create(queue_kind, "", name, [&] { return std::shared_ptr<Object>(queue); });
  c.set_output(0, name_ref("", name));
}

// Closing waits its turn behind the enqueues that came before it, unless it cancels them.
Kernel close_kernel(const Attrs& attrs) {
  return [cancels = attrs.get<bool>("cancel_pending_enqueues")](KernelContext& c) {
    if (cancels) {
      queue_of(c)->abort(c.resources());
    } else if (!attempt(c, Attempt::End::back).close()) {
      c.suspend();
    }
  };
}

void check_handle(ShapeContext& c) {
  if (!c.is_ref(0)) c.with_rank(0, 0, "the queue's handle");
}

OpSpec maker_op(std::string_view name, Kind kind) {
  const bool handle_is_ref = !name.ends_with("V2");
  const auto rule = [=](ShapeContext& c) {
    if (handle_is_ref) return c.set_output(0, {2});
    c.set_output(0, {});
    if (!c.running()) c.set_contents(0, read_components(c.attrs(), kind));
  };
  return {.name = name,
          .shape = rule,
          .kernel = [=](const Attrs& attrs) { return queue_kernel(attrs, kind, handle_is_ref); },
          .gradient = no_gradient,
          .traits = {.names_resource = true}};
}

OpSpec transfer_op(std::string_view name, void (*rule)(ShapeContext&), void (*kernel)(KernelContext&)) {
  return {.name = name,
          .shape = rule,
          .kernel = without_timeout(plain_kernel(kernel)),
          .gradient = no_gradient,
          .traits = {.blocks = true}};
}

void size_kernel(KernelContext& c) { c.set_output(0, scalar(static_cast<int32_t>(queue_of(c)->size()))); }

void is_closed_kernel(KernelContext& c) { c.set_output(0, scalar(queue_of(c)->is_closed())); }

}  // namespace

OpTable queue_ops() {
  OpTable ops{
      transfer_op("QueueEnqueueV2", check_handle, enqueue_kernel),
      transfer_op("QueueEnqueueManyV2", enqueue_many_rule, enqueue_many_kernel),
      transfer_op(
          "QueueDequeueV2", [](ShapeContext& c) { set_dequeued_shapes(c, {}); }, dequeue_kernel),
      transfer_op("QueueDequeueManyV2", dequeue_many_rule, [](KernelContext& c) { dequeue_batch(c, false); }),
      transfer_op(
          "QueueDequeueUpToV2", [](ShapeContext& c) { set_dequeued_shapes(c, {unknown}); },
          [](KernelContext& c) { dequeue_batch(c, true); }),
      {.name = "QueueCloseV2", .shape = check_handle, .kernel = close_kernel, .traits = {.blocks = true}},
      query_op("QueueSizeV2", plain_kernel(size_kernel)),
      query_op("QueueIsClosedV2", plain_kernel(is_closed_kernel)),
  };
  // These take either form of handle, so each V1 op is its V2 op under a shorter name.
  for (OpSpec older : OpTable(ops)) {
    older.name.remove_suffix(std::string_view("V2").size());
    ops.push_back(std::move(older));
  }
  const auto add_makers = [&](std::initializer_list<std::string_view> versions, Kind kind) {
    for (const std::string_view name : versions) ops.push_back(maker_op(name, kind));
  };
  add_makers({"FIFOQueue", "FIFOQueueV2"}, Kind::fifo);
  add_makers({"PaddingFIFOQueue", "PaddingFIFOQueueV2"}, Kind::padding);
  add_makers({"PriorityQueue", "PriorityQueueV2"}, Kind::priority);
  add_makers({"RandomShuffleQueue", "RandomShuffleQueueV2"}, Kind::shuffling);
  ops.push_back({.name = "FakeQueue",
                 .shape = [](ShapeContext& c) { c.set_output(0, {2}); },
                 .kernel = plain_kernel(fake_queue_kernel),
                 .gradient = no_gradient});
  return ops;
}

}  // namespace runnel
