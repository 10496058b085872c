#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "runnel/graph/resources.h"
#include "runnel/graph/value_info.h"

namespace runnel {

/// A bounded first-in, first-out queue of tuples of tensors. Nothing here waits: an attempt that cannot finish keeps
/// its place in line, and is tried again.
class Queue : public Object {
 public:
  using Element = std::vector<Tensor>;
  class Attempt;

  struct Options {
    std::vector<TensorSpec> components;  // Their shapes are all known, or all of unknown rank.
    int64_t capacity = unknown;

    friend bool operator==(const Options&, const Options&) = default;
  };

  explicit Queue(Options options) : options_(std::move(options)) {}
  std::string kind() const override { return "queue"; }

  const Options& options() const { return options_; }
  int64_t size() const;
  bool is_closed() const;
  /// Closes the queue at once, so that attempts which wait to enqueue fail.
  void abort(Resources& resources);

 private:
  using Line = std::deque<const Attempt*>;

  const Options options_;
  mutable std::mutex mutex_;
  std::deque<Element> elements_;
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

 private:
  /// The queue must be locked.
  bool is_first() const { return line_.front() == this; }

  std::shared_ptr<Queue> queue_;
  Line& line_;
  Resources& resources_;
  std::deque<Element> held_;
};

}  // namespace runnel
