#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "runnel/graph/resources.h"
#include "runnel/graph/value_info.h"

namespace runnel {

class KernelContext;
class RandomNumbers;

/// A bounded queue of tuples of tensors. Nothing here waits: an attempt that cannot finish keeps its place in line, and
/// is tried again.
class Queue : public Object {
 public:
  using Element = std::vector<Tensor>;
  class Attempt;

  enum class Kind : uint8_t {
    fifo,
    padding,   // First in, first out. Sizes may be unknown, and a batch is padded with zeros to the largest.
    priority,  // The element whose first component, an int64 scalar, is lowest comes first.
    shuffling,
  };

  struct Options {
    std::vector<TensorSpec> components;
    int64_t capacity = unknown;
    Kind kind = Kind::fifo;
    /// How many elements stay behind to be mixed with later ones, until the queue is closed.
    int64_t min_after_dequeue = 0;
    /// Of a shuffling queue. Two zeros make its order unpredictable.
    std::array<int64_t, 2> seeds{};

    /// Whether an op that asks for `wanted` may share a queue with these options.
    bool serves(const Options& wanted) const;
  };

  explicit Queue(Options options);
  ~Queue() override;
  std::string kind() const override { return "queue"; }

  /// The next element, or nothing if that would mean waiting. Throws `OutOfRange` if the queue is closed and empty.
  static std::optional<Element> try_dequeue(const std::shared_ptr<Queue>& queue, Resources& resources);

  /// Throws `InvalidArgument` unless the elements have `count` components of these types.
  void check_dtypes(int count, FunctionRef<DType(int)> dtype) const;

  const Options& options() const { return options_; }
  int64_t size() const;
  bool is_closed() const;
  /// Closes the queue at once, so that attempts which wait to enqueue fail.
  void abort(Resources& resources);

 private:
  using Line = std::deque<const Attempt*>;

  bool is_in_order() const { return options_.kind == Kind::fifo || options_.kind == Kind::padding; }

  // The queue must be locked for these.
  void put(Element element);
  Element take();
  /// Undoes the `take`s that gave these.
  void give_back(std::deque<Element>& taken);

  const Options options_;
  mutable std::mutex mutex_;
  std::deque<Element> elements_;  // A heap, in a priority queue.
  std::unique_ptr<RandomNumbers> random_;
  Line producers_;
  Line consumers_;
  bool closed_ = false;
};

/// One op's turn at one end of a queue. Attempts at each end are served in the order in which they were made.
class Queue::Attempt {
 public:
  enum class End : uint8_t { front, back };

  Attempt(std::shared_ptr<Queue> queue, End end, Resources& resources, std::deque<Element> held = {});
  /// An attempt at the front gives back what it still holds, so that one which fails loses no element.
  ~Attempt();
  Attempt(const Attempt&) = delete;
  Attempt& operator=(const Attempt&) = delete;

  /// The elements that are still to be enqueued, or that have been dequeued.
  std::deque<Element>& held() { return held_; }

  // Each does as much as it can, and says whether it has finished. A batch may be larger than the queue's capacity.

  /// Throws `Cancelled` if the queue is closed.
  bool enqueue();
  /// Throws `Cancelled` if the queue is closed already.
  bool close();
  /// Takes `wanted` elements. From a closed queue it settles for `least`, and throws `OutOfRange` if there are fewer.
  bool dequeue(int64_t wanted, int64_t least);
  /// Gives up what has been dequeued, with each component stacked in one of the op's outputs.
  void give_batch(KernelContext& c);

 private:
  /// The queue must be locked.
  bool is_first() const { return line_.front() == this; }

  std::shared_ptr<Queue> queue_;
  Line& line_;
  Resources& resources_;
  std::deque<Element> held_;
};

}  // namespace runnel
