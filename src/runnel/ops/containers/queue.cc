#include "runnel/ops/containers/queue.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "runnel/ops/array/moving.h"
#include "runnel/ops/containers/padding.h"
#include "runnel/ops/containers/tensor_list.h"
#include "runnel/ops/random/random_stream.h"

namespace runnel {
namespace {

bool comes_later(const Queue::Element& a, const Queue::Element& b) {
  return a[0].item<int64_t>() > b[0].item<int64_t>();
}

}  // namespace

bool Queue::Options::serves(const Options& wanted) const {
  const auto suits = [&](const TensorSpec& a, const TensorSpec& b) {
    return a.dtype == b.dtype && (kind == Kind::padding ? a.shape.compatible_with(b.shape) : a.shape == b.shape);
  };
  return kind == wanted.kind && capacity == wanted.capacity && min_after_dequeue == wanted.min_after_dequeue &&
         std::ranges::equal(components, wanted.components, suits) &&
         (wanted.seeds == seeds || wanted.seeds == Options().seeds);
}

Queue::Queue(Options options) : options_(std::move(options)) {
  if (options_.kind != Kind::shuffling) return;
  const NodeSeeds seeds(Attrs{{"seed", options_.seeds[0]}, {"seed2", options_.seeds[1]}});
  random_ = std::make_unique<RandomNumbers>(seeds.start());
}

Queue::~Queue() = default;

std::optional<Queue::Element> Queue::try_dequeue(const std::shared_ptr<Queue>& queue, Resources& resources) {
  Attempt attempt(queue, Attempt::End::front, resources);
  if (!attempt.dequeue(1, 1)) return std::nullopt;
  return std::move(std::exchange(attempt.held(), {}).front());
}

void Queue::check_dtypes(int count, FunctionRef<DType(int)> dtype) const {
  const std::vector<TensorSpec>& components = options_.components;
  if (count != std::ssize(components)) {
    throw InvalidArgument("the queue's elements have {} components, not {}", components.size(), count);
  }
  for (int i = 0; i < count; ++i) {
    if (dtype(i) != components[i].dtype) {
      throw InvalidArgument("component {} of the queue holds {}, not {}", i, components[i].dtype, dtype(i));
    }
  }
}

void Queue::put(Element element) {
  elements_.push_back(std::move(element));
  if (options_.kind == Kind::priority) std::ranges::push_heap(elements_, comes_later);
}

Queue::Element Queue::take() {
  if (options_.kind == Kind::priority) {
    std::ranges::pop_heap(elements_, comes_later);
  } else if (options_.kind == Kind::shuffling) {
    // The remainder has a slight bias, but gives TensorFlow's order.
    std::swap(elements_[random_->word() % elements_.size()], elements_.back());
  }
  Element element = std::move(is_in_order() ? elements_.front() : elements_.back());
  is_in_order() ? elements_.pop_front() : elements_.pop_back();
  return element;
}

void Queue::give_back(std::deque<Element>& taken) {
  for (; !taken.empty(); taken.pop_back()) {
    is_in_order() ? elements_.push_front(std::move(taken.back())) : put(std::move(taken.back()));
  }
}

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
  if (gives_back) queue_->give_back(held_);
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
    queue_->put(std::move(held_.front()));
    held_.pop_front();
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
  if (queue_->closed_ && available < wanted) {
    queue_->give_back(held_);  // TensorFlow draws a short batch afresh.
    wanted = available;
  }
  // A batch is sorted only if it is taken all at once.
  if (queue_->options_.kind == Kind::priority && available < wanted) return false;
  const int64_t kept = queue_->closed_ ? 0 : queue_->options_.min_after_dequeue;
  const size_t before = held_.size();
  while (std::ssize(held_) < wanted && std::ssize(queue_->elements_) > kept) held_.push_back(queue_->take());
  if (held_.size() != before) resources_.notify();
  return std::ssize(held_) == wanted;
}

void Queue::Attempt::give_batch(KernelContext& c) {
  for (int i = 0; i < c.output_count(); ++i) {
    const TensorSpec& spec = queue_->options_.components[i];
    const auto part = [&](int64_t row) -> const Tensor& { return held_[row][i]; };
    c.set_output(i, padded_stack(std::ssize(held_), part, {spec.shape, Tensor::zeros(spec.dtype, {})}, c.pool()));
  }
  held_.clear();
}

}  // namespace runnel
