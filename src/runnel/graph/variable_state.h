#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>

#include "runnel/graph/value_info.h"
#include "runnel/tensor/tensor.h"

namespace runnel {

class Device;

/// The value behind a resource variable or a ref variable. It starts with none.
///
/// A read of a resource variable is a snapshot: a write copies the buffer first if anyone else holds it. A ref variable
/// is written in place, so its earlier reads see the write, as in TensorFlow 1.
///
/// A resource variable may also have a copy on a device. Each side is brought up to date only when it is used.
class VariableState final : public Object {
 public:
  struct Snapshot {
    Tensor value;  // Invalid if there is none.
    uint64_t version;
  };

  VariableState(std::string name, bool is_ref, TensorSpec declared = {})
      : name_(std::move(name)), is_ref_(is_ref), declared_(std::move(declared)) {}

  std::string kind() const override { return "variable"; }
  const std::string& name() const { return name_; }
  bool is_ref() const { return is_ref_; }
  /// What a ref variable was declared to hold, which its first value is checked against.
  const TensorSpec& declared() const { return declared_; }

  /// Changes with every write. No two values of any variables in the process have the same version.
  uint64_t version() const { return version_.load(std::memory_order_acquire); }
  Snapshot snapshot() const;
  /// The value's type and shape, which never takes a transfer. The type is invalid if there is no value.
  TensorSpec spec() const;
  /// Whether a device made the latest write, so that the value is best used there.
  bool was_written_on_device() const;
  /// Throws `FailedPrecondition` if there is no value.
  Tensor read() const;
  [[noreturn]] void throw_unset() const;

 private:
  friend class VariableLock;

  struct DeviceCopy {
    std::shared_ptr<Device> device;
    std::shared_ptr<std::byte> memory;
    size_t bytes = 0;
    uint64_t version = 0;
    bool was_written = false;
  };

  const Tensor& host_value() const {
    if (host_is_stale_) download();
    return value_;
  }
  void download() const;

  std::string name_;
  bool is_ref_;
  TensorSpec declared_;
  mutable std::mutex mutex_;
  mutable Tensor value_;
  /// The device has newer elements. The type and shape of `value_` still hold.
  mutable bool host_is_stale_ = false;
  DeviceCopy device_copy_;
  std::atomic<uint64_t> version_ = 0;
};

/// Holds some variables for one atomic change. Every write goes through one.
class VariableLock {
 public:
  /// A variable may be given twice.
  explicit VariableLock(std::span<VariableState* const> variables);
  explicit VariableLock(VariableState& variable);
  ~VariableLock();
  VariableLock(const VariableLock&) = delete;
  VariableLock& operator=(const VariableLock&) = delete;

  /// Invalid if the variable has no value.
  const Tensor& value(const VariableState& variable) const;
  /// The value, to be changed in place. Throws `FailedPrecondition` if there is none.
  Tensor& writable(VariableState& variable);
  /// Replaces the value, with one of any type and shape. An invalid tensor leaves the variable with none.
  void assign(VariableState& variable, Tensor value);

  /// The address on `device` of a resource variable's plain elements, or null if they are not of that type and shape.
  /// All work on them must have been queued before the lock is let go.
  void* on_device(VariableState& variable, const std::shared_ptr<Device>& device, DType dtype, const Shape& shape);
  /// Declares that the elements that `on_device` gave are being changed.
  void note_device_write(VariableState& variable);

 private:
  void check_held(const VariableState& variable) const;

  SmallVector<VariableState*, 4> held_;
};

}  // namespace runnel
