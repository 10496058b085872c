#include "runnel/graph/resources.h"

#include <thread>

#include "runnel/graph/retry.h"

namespace runnel {
namespace {

thread_local std::optional<std::chrono::nanoseconds> retry_delay;

}  // namespace

void retry_within(std::chrono::nanoseconds delay) { retry_delay = std::min(delay, retry_delay.value_or(delay)); }

Object& any_object_of(const Tensor& handle) {
  const auto& object =
      handle.dtype() == DType::variant ? handle.item<Variant>().object : handle.item<Resource>().object;
  if (!object) throw InvalidArgument("the {} is empty", handle.dtype());
  return *object;
}

void throw_wrong_object(const Object& object) {
  throw InvalidArgument("the handle is to a {}, which this op does not take", object.kind());
}

std::shared_ptr<void> OpState::get(FunctionRef<std::shared_ptr<void>()> make) {
  const std::scoped_lock lock(mutex_);
  if (!value_) value_ = make();
  return value_;
}

std::shared_ptr<Object> Resources::find_or_create(std::string_view kind, std::string_view container,
                                                  std::string_view name, FunctionRef<std::shared_ptr<Object>()> make) {
  if (name == anonymous_name) return make();
  const std::string key = fmt::format("{}:{}:{}{}", kind, container.size(), container, name);
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Object>& resource = named_[key];
  if (!resource) resource = make();
  return resource;
}

OpState& Resources::op_state(const std::string& path) {
  const std::scoped_lock lock(mutex_);
  return op_states_[path];
}

void Resources::notify() {
  const std::scoped_lock lock(signal_mutex_);
  ++epoch_;
  signal_.notify_all();
}

uint64_t Resources::epoch() const {
  const std::scoped_lock lock(signal_mutex_);
  return epoch_;
}

void Resources::wait(uint64_t seen, Deadline deadline) const {
  if (const auto delay = std::exchange(retry_delay, std::nullopt)) {
    if (delay->count() == 0) return std::this_thread::yield();
    const auto retry = std::chrono::steady_clock::now() + *delay;
    deadline = std::min(retry, deadline.value_or(retry));
  }
  std::unique_lock lock(signal_mutex_);
  const auto notified = [&] { return epoch_ != seen; };
  if (deadline) {
    signal_.wait_until(lock, *deadline, notified);
  } else {
    signal_.wait(lock, notified);
  }
}

}  // namespace runnel
