#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <span>
#include <string>

#include "runnel/graph/value_info.h"
#include "runnel/tensor/tensor.h"

namespace runnel {

/// The value behind a resource variable or a ref variable. It starts with none.
///
/// A read of a resource variable is a snapshot: a write copies the buffer first if anyone else holds it. A ref variable
/// is written in place, so its earlier reads see the write, as in TensorFlow 1.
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
  /// Throws `FailedPrecondition` if there is no value.
  Tensor read() const;
  [[noreturn]] void throw_unset() const;

 private:
  friend class VariableLock;

  std::string name_;
  bool is_ref_;
  TensorSpec declared_;
  mutable std::mutex mutex_;
  Tensor value_;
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

 private:
  void check_held(const VariableState& variable) const;

  SmallVector<VariableState*, 4> held_;
};

}  // namespace runnel
