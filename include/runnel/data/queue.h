#pragma once

// Blocking queues. See docs/tables-and-queues.md.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "runnel/graph/literal.h"
#include "runnel/graph/structured.h"
#include "runnel/graph/value_info.h"

namespace runnel {
namespace data {

/// What every kind of queue takes.
struct QueueOptions {
  /// An enqueue waits while the queue has this many elements. By default there is no limit.
  int64_t capacity = unknown;
  /// One for each component. Only a queue that has them gives batches. A padding queue's may have unknown sizes.
  std::vector<Shape> shapes;
  /// Queues with one name are one queue, within a session or an eager environment.
  std::string shared_name;
};

/// How a queue that gives its elements in a random order mixes them.
struct QueueShuffling {
  /// How many elements stay behind to be mixed with later ones, until the queue is closed.
  int64_t min_after_dequeue = 0;
  /// By default it is that of the enclosing `RandomSeed`, or else the order is unpredictable.
  std::optional<int64_t> seed;
};

}  // namespace data

namespace detail {

/// `data::Queue` with its types as values.
struct UntypedQueue {
  static UntypedQueue make(Scope scope, std::string_view op, const std::vector<DType>& dtypes,
                           const data::QueueOptions& options, const data::QueueShuffling* shuffling = nullptr);

  Operation put(std::string_view op, std::initializer_list<Literal> values) const;
  Results take() const;
  Results take_batch(const Literal& count, bool may_be_short) const;
  AnyOperand query(std::string_view op) const;
  Operation close(bool cancel_pending_enqueues) const;

  Operand<Resource> handle;
  std::vector<TensorSpec> components;
};

}  // namespace detail

namespace data {

/// A queue whose elements have one tensor for each `T`. Copies name the same queue, and any thread may use them.
///
/// An eager call blocks its thread. In a graph each session has its own elements, and a run waits until it can go on,
/// times out or its session is closed.
template <Element... T>
class Queue {
  template <class>
  using Input = const Literal&;

 public:
  /// One operand, or a tuple of several.
  using Value = std::conditional_t<sizeof...(T) == 1, std::tuple_element_t<0, std::tuple<Operand<T>...>>,
                                   std::tuple<Operand<T>...>>;

  explicit Queue(runnel::detail::UntypedQueue queue) : queue_(std::move(queue)) {}

  /// The resource that the `io::queue_*` and reader ops take.
  const Operand<Resource>& handle() const { return queue_.handle; }

  /// Adds one element, once there is room. Throws `Cancelled` if the queue is closed.
  Operation enqueue(Input<T>... components) const { return queue_.put("QueueEnqueueV2", {components...}); }
  /// Adds an element for each index of the first axis. There may be more than the capacity.
  Operation enqueue_many(Input<T>... batches) const { return queue_.put("QueueEnqueueManyV2", {batches...}); }

  /// Takes one element, once there is one. Throws `OutOfRange` if the queue is closed and empty.
  Value dequeue() const { return Parts::rebuild(queue_.take()); }
  /// Takes `count` elements, along a new first axis. Throws `OutOfRange` if the queue is closed with fewer.
  Value dequeue_many(const Literal& count) const { return Parts::rebuild(queue_.take_batch(count, false)); }
  /// The same, but the last batch of a closed queue may be short.
  Value dequeue_up_to(const Literal& count) const { return Parts::rebuild(queue_.take_batch(count, true)); }

  /// The number of elements that are waiting.
  Operand<int32_t> size() const { return Operand<int32_t>(queue_.query("QueueSizeV2")); }
  /// Whether it takes no more elements.
  Operand<bool> is_closed() const { return Operand<bool>(queue_.query("QueueIsClosedV2")); }
  /// Takes no more elements once the enqueues that are waiting have finished.
  Operation close() const { return queue_.close(false); }
  /// Closes at once, so that those throw `Cancelled`.
  Operation cancel() const { return queue_.close(true); }

 private:
  using Parts = runnel::detail::Parts<Value>;

  runnel::detail::UntypedQueue queue_;
};

/// Gives elements in the order in which they came.
template <Element... T>
Queue<T...> fifo_queue(Scope scope, const QueueOptions& options = {}) {
  return Queue<T...>(runnel::detail::UntypedQueue::make(scope, "FIFOQueueV2", {dtype_of<T>...}, options));
}

/// The same for elements of varying sizes. A batch is padded with zeros to the largest in it.
template <Element... T>
Queue<T...> padding_fifo_queue(Scope scope, const QueueOptions& options) {
  return Queue<T...>(runnel::detail::UntypedQueue::make(scope, "PaddingFIFOQueueV2", {dtype_of<T>...}, options));
}

/// Gives the lowest priority first. That is an extra first component, a scalar, which `options.shapes` leaves out.
template <Element... T>
Queue<int64_t, T...> priority_queue(Scope scope, const QueueOptions& options = {}) {
  return Queue<int64_t, T...>(runnel::detail::UntypedQueue::make(scope, "PriorityQueueV2", {dtype_of<T>...}, options));
}

/// Gives elements at random.
template <Element... T>
Queue<T...> random_shuffle_queue(Scope scope, const QueueOptions& options = {}, const QueueShuffling& shuffling = {}) {
  return Queue<T...>(
      runnel::detail::UntypedQueue::make(scope, "RandomShuffleQueueV2", {dtype_of<T>...}, options, &shuffling));
}

}  // namespace data
}  // namespace runnel
