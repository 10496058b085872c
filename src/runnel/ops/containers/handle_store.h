#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <string>
#include <string_view>

#include "runnel/tensor/tensor.h"

namespace runnel {

/// Tensors that handles name by strings. Many threads may use it at a time.
class HandleStore final : public Object {
 public:
  /// A name that no store has had, so that a stale handle finds nothing.
  static std::string new_name(std::string_view node_name) {
    static std::atomic<uint64_t> names = 0;
    return fmt::format("{}:0;{}", node_name, names++);
  }

  std::string kind() const override { return "store of handles"; }

  void put(const std::string& name, Tensor value) {
    const std::scoped_lock lock(mutex_);
    values_[name] = std::move(value);
  }
  /// Invalid if there is none.
  Tensor find(const std::string& name) const {
    const std::scoped_lock lock(mutex_);
    const auto found = values_.find(name);
    return found == values_.end() ? Tensor() : found->second;
  }
  /// Says whether there was one.
  bool erase(const std::string& name) {
    const std::scoped_lock lock(mutex_);
    return values_.erase(name) > 0;
  }

 private:
  mutable std::mutex mutex_;
  std::map<std::string, Tensor> values_;
};

/// What `GetSessionHandleV2` gives. Feeding the handle to a tensor of the value's type feeds the value.
struct KeptTensor final : Object {
  explicit KeptTensor(Tensor value) : value(std::move(value)) {}
  std::string kind() const override { return "session tensor"; }

  const Tensor value;
};

}  // namespace runnel
