#include "runnel/graph/run_state.h"

#include <utility>

namespace runnel {
namespace {

thread_local RunState* current_state = nullptr;

}  // namespace

std::string Mailbox::key_of(const Attrs& attrs) {
  return fmt::format("{:?} from {:?} {} to {:?}", attrs.get<std::string>("tensor_name"),
                     attrs.get<std::string>("send_device"), attrs.get<int64_t>("send_device_incarnation"),
                     attrs.get<std::string>("recv_device"));
}

void Mailbox::put(const std::string& key, Tensor value) {
  const std::scoped_lock lock(mutex_);
  waiting_[key].push_back(std::move(value));
}

Tensor Mailbox::take(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  const auto found = waiting_.find(key);
  if (found == waiting_.end()) return {};
  Tensor value = std::move(found->second.front());
  found->second.pop_front();
  if (found->second.empty()) waiting_.erase(found);
  return value;
}

RunState::Current::Current(RunState& state) : outer_(std::exchange(current_state, &state)) {}

RunState::Current::~Current() { current_state = outer_; }

RunState* RunState::current() { return current_state; }

}  // namespace runnel
