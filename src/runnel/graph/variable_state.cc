#include "runnel/graph/variable_state.h"

#include <algorithm>
#include <array>

#include "runnel/compute/device.h"

namespace runnel {
namespace {

uint64_t next_version() {
  static std::atomic<uint64_t> last = 0;
  return last.fetch_add(1, std::memory_order_relaxed) + 1;
}

}  // namespace

VariableState::Snapshot VariableState::snapshot() const {
  const std::scoped_lock lock(mutex_);
  return {is_ref_ ? value_.borrowed() : host_value(), version()};
}

TensorSpec VariableState::spec() const {
  const std::scoped_lock lock(mutex_);
  return value_.valid() ? TensorSpec{value_.dtype(), value_.shape()} : TensorSpec{};
}

bool VariableState::was_written_on_device() const {
  const std::scoped_lock lock(mutex_);
  return device_copy_.was_written && device_copy_.version == version();
}

void VariableState::download() const {
  if (!value_.is_unique()) value_ = Tensor(value_.dtype(), value_.shape());
  device_copy_.device->copy_now(value_.data(), device_copy_.memory.get(), device_copy_.bytes);
  host_is_stale_ = false;
}

Tensor VariableState::read() const {
  Tensor value = snapshot().value;
  if (!value.valid()) throw_unset();
  return value;
}

void VariableState::throw_unset() const {
  throw FailedPrecondition("variable '{}' has no value. Run its initializer, or restore it, first.", name_);
}

VariableLock::VariableLock(std::span<VariableState* const> variables) : held_(variables) {
  std::ranges::sort(held_);  // One order for everyone, so that two changes cannot deadlock.
  held_.resize(std::unique(held_.begin(), held_.end()) - held_.begin());
  for (VariableState* variable : held_) variable->mutex_.lock();
}

VariableLock::VariableLock(VariableState& variable) : VariableLock(std::array{&variable}) {}

VariableLock::~VariableLock() {
  for (VariableState* variable : held_) variable->mutex_.unlock();
}

const Tensor& VariableLock::value(const VariableState& variable) const {
  check_held(variable);
  return variable.host_value();
}

Tensor& VariableLock::writable(VariableState& variable) {
  const Tensor& current = value(variable);
  if (!current.valid()) variable.throw_unset();
  // A racing reader of numbers sees old or new ones, but one of strings would follow a freed pointer.
  const bool writes_through = variable.is_ref_ && is_plain(current.dtype());
  if (!current.is_unique() && !writes_through) variable.value_ = current.copy();
  variable.version_ = next_version();
  return variable.value_;
}

void VariableLock::assign(VariableState& variable, Tensor value) {
  check_held(variable);
  const Tensor& current = variable.value_;
  if (!variable.is_ref_) {
    variable.value_ = std::move(value).retained();
    variable.host_is_stale_ = false;
  } else if (value.valid() && is_plain(value.dtype()) && current.dtype() == value.dtype() &&
             current.size() == value.size()) {
    if (current.data() != value.data())
      copy_elements(value.dtype(), value.data(), variable.value_.data(), value.size());
    variable.value_ = current.reshaped(value.shape());
  } else {
    variable.value_ = !value.valid() || value.is_unique() ? std::move(value) : value.copy();
  }
  variable.version_ = next_version();
}

void* VariableLock::on_device(VariableState& variable, const std::shared_ptr<Device>& device, DType dtype,
                              const Shape& shape) {
  check_held(variable);
  if (variable.value_.dtype() != dtype || variable.value_.shape() != shape) return nullptr;
  VariableState::DeviceCopy& copy = variable.device_copy_;
  if (copy.device != device || copy.version != variable.version()) {
    const Tensor& value = variable.host_value();
    if (copy.device != device || copy.bytes != value.byte_size()) {
      copy = {device, device->allocate(value.byte_size()), value.byte_size()};
    }
    device->copy_now(copy.memory.get(), value.data(), copy.bytes);
    copy.version = variable.version();
    copy.was_written = false;
  }
  return copy.memory.get();
}

void VariableLock::note_device_write(VariableState& variable) {
  check_held(variable);
  variable.version_ = variable.device_copy_.version = next_version();
  variable.host_is_stale_ = variable.device_copy_.was_written = true;
}

void VariableLock::check_held(const VariableState& variable) const {
  if (std::ranges::find(held_, &variable) == held_.end()) throw Internal("variable '{}' is not locked", variable.name_);
}

}  // namespace runnel
