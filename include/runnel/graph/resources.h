#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "runnel/base/function_ref.h"
#include "runnel/tensor/tensor.h"

namespace runnel {

/// The `shared_name` that asks for a new resource each time the op runs. The value is TensorFlow's.
inline constexpr std::string_view anonymous_name = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";

/// The object behind a resource or variant of one element. Throws `InvalidArgument` if there is none.
Object& any_object_of(const Tensor& handle);
[[noreturn]] void throw_wrong_object(const Object& object);

/// The `T` behind a resource or variant of one element. Throws if the object is of another kind.
template <class T>
T& object_of(const Tensor& handle) {
  Object& object = any_object_of(handle);
  T* typed = dynamic_cast<T*>(&object);
  if (!typed) throw_wrong_object(object);
  return *typed;
}

/// The state of one use of a stateful op, such as a random stream's position.
class OpState {
 public:
  std::shared_ptr<void> get(FunctionRef<std::shared_ptr<void>()> make);

 private:
  std::mutex mutex_;
  std::shared_ptr<void> value_;
};

/// The named state of a session or an eager environment.
class Resources {
 public:
  using Deadline = std::optional<std::chrono::steady_clock::time_point>;

  /// The resource of this name, made by `make()` if there is none. Each kind of resource has its own names.
  std::shared_ptr<Object> find_or_create(std::string_view kind, std::string_view container, std::string_view name,
                                         FunctionRef<std::shared_ptr<Object>()> make);
  /// The state of the op at `path`, which is a node's name after those of the calls that lead to it.
  OpState& op_state(const std::string& path);

  /// Wakes suspended runs, so that they try again. Call it after any change that one might be waiting for.
  void notify();
  /// The number of calls of `notify` so far.
  uint64_t epoch() const;
  /// Sleeps until the epoch is no longer `seen`, or until the deadline.
  void wait(uint64_t seen, Deadline deadline) const;

 private:
  mutable std::mutex signal_mutex_;
  mutable std::condition_variable signal_;
  uint64_t epoch_ = 0;
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Object>> named_;
  std::map<std::string, OpState> op_states_;
};

}  // namespace runnel
