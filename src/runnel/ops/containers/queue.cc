#include "runnel/ops/containers/queue.h"

#include <iterator>
#include <utility>

namespace runnel {
namespace {

void move_one(std::deque<Queue::Element>& from, std::deque<Queue::Element>& to) {
  to.push_back(std::move(from.front()));
  from.pop_front();
}

}  // namespace

int64_t Queue::size() const {
  const std::scoped_lock lock(mutex_);
  return std::ssize(elements_);
}

bool Queue::is_closed() const {
  const std::scoped_lock lock(mutex_);
  return closed_;
}

void Queue::abort(Resources& resources) {
  const std::scoped_lock lock(mutex_);
  if (!std::exchange(closed_, true)) resources.notify();
}

Queue::Attempt::Attempt(std::shared_ptr<Queue> queue, End end, Resources& resources, std::deque<Element> held)
    : queue_(std::move(queue)),
      line_(end == End::front ? queue_->consumers_ : queue_->producers_),
      resources_(resources),
      held_(std::move(held)) {
  const std::scoped_lock lock(queue_->mutex_);
  line_.push_back(this);
}

Queue::Attempt::~Attempt() {
  const std::scoped_lock lock(queue_->mutex_);
  const bool gives_back = &line_ == &queue_->consumers_ && !held_.empty();
  if (gives_back) std::move(held_.rbegin(), held_.rend(), std::front_inserter(queue_->elements_));
  const bool lets_next_go = is_first() && line_.size() > 1;
  std::erase(line_, this);
  if (gives_back || lets_next_go) resources_.notify();
}

bool Queue::Attempt::enqueue() {
  const std::scoped_lock lock(queue_->mutex_);
  if (queue_->closed_) throw Cancelled("the queue is closed, and takes no more elements");
  if (!is_first()) return false;
  const int64_t capacity = queue_->options_.capacity;
  const size_t before = held_.size();
  while (!held_.empty() && (capacity == unknown || std::ssize(queue_->elements_) < capacity)) {
    move_one(held_, queue_->elements_);
  }
  if (held_.size() != before) resources_.notify();
  return held_.empty();
}

bool Queue::Attempt::close() {
  const std::scoped_lock lock(queue_->mutex_);
  if (queue_->closed_) throw Cancelled("the queue is closed already");
  if (!is_first()) return false;
  queue_->closed_ = true;
  resources_.notify();
  return true;
}

bool Queue::Attempt::dequeue(int64_t wanted, int64_t least) {
  const std::scoped_lock lock(queue_->mutex_);
  if (!is_first()) return false;
  const int64_t available = std::ssize(held_) + std::ssize(queue_->elements_);
  if (queue_->closed_ && available < least) {
    throw OutOfRange("the queue is closed and has {} elements left, fewer than the {} asked for", available, wanted);
  }
  const size_t before = held_.size();
  while (std::ssize(held_) < wanted && !queue_->elements_.empty()) move_one(queue_->elements_, held_);
  if (held_.size() != before) resources_.notify();
  return std::ssize(held_) == wanted || queue_->closed_;
}

}  // namespace runnel
