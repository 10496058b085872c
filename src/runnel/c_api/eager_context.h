#pragma once

#include <atomic>
#include <mutex>

#include "runnel/c_api/handles.h"
#include "runnel/compute/device_tensor.h"
#include "runnel/runtime/eager.h"
#include "runnel/runtime/session.h"

namespace runnel {

/// An `Eager` with a library of functions. Any thread may use it.
class EagerContext {
 public:
  /// Any GPU is the `custom_device`.
  explicit EagerContext(const SessionOptions& options);

  void add_function(const SerializedFunction& function);
  void remove_function(const std::string& name);
  std::shared_ptr<const Graph> library() const;
  void forget_plans();

  /// An op that calls functions is compiled, once for each set of attributes.
  std::vector<AnyOperand> run(const Op& op, std::span<const AnyOperand> inputs, std::span<const ArgType> types,
                              Attrs attrs);
  Eager& eager() { return eager_; }
  /// Null if it has only the CPU.
  Device* device() const;

 private:
  struct Call;

  std::shared_ptr<Call> call_for(const Op& op, std::span<const ArgType> types, const Attrs& attrs);

  Eager eager_;
  mutable std::mutex mutex_;
  std::shared_ptr<Graph> library_ = std::make_shared<Graph>();
  std::vector<std::shared_ptr<Call>> calls_;
};

}  // namespace runnel

struct TFE_Context : runnel::EagerContext {
  using EagerContext::EagerContext;

  std::atomic<bool> logs_placement = false;
};

/// It belongs to no context, and may outlive the one that made it.
struct TFE_TensorHandle {
  explicit TFE_TensorHandle(runnel::Tensor tensor) : value(std::make_shared<const runnel::Tensor>(std::move(tensor))) {}
  explicit TFE_TensorHandle(const std::shared_ptr<runnel::DeviceTensor>& tensor)
      : value(tensor, &tensor->outline()), on_device(tensor) {}
  static TFE_TensorHandle* of(const runnel::AnyOperand& operand) {
    return operand.is_on_gpu() ? new TFE_TensorHandle(operand.device_tensor()) : new TFE_TensorHandle(operand.tensor());
  }

  runnel::AnyOperand operand(runnel::Environment& eager) const {
    return on_device ? runnel::AnyOperand(eager, on_device) : runnel::AnyOperand(eager, value);
  }
  const runnel::Tensor& on_host() const { return on_device ? on_device->on_host() : *value; }

  /// For a value on a device it has only the type and the shape.
  std::shared_ptr<const runnel::Tensor> value;
  std::shared_ptr<runnel::DeviceTensor> on_device;
};
