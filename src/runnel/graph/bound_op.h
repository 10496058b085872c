#pragma once

#include <array>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "runnel/graph/op_spec.h"

namespace runnel {

/// Whether running the op twice on the same inputs, or not at all, makes no difference.
bool is_pure(const Op& op, std::span<const ArgType> inputs, std::span<const ArgType> outputs);

/// Whether it comes from `register_op`.
bool is_custom(const Op& op);

/// Outputs of these types, of which nothing else is known.
std::vector<ValueInfo> unknown_values(std::span<const ArgType> types);

/// All that a shape rule may know of a real tensor, which for a ref is the handle.
ValueInfo describe_tensor(const Tensor& tensor, ArgType type);

/// The variable that `tensor` is a handle to, or null.
VariableState* variable_behind(const Tensor& tensor);

/// Runs a kernel on inputs that have been analysed. `outputs` may already hold the memory to fill. Returns false if it
/// suspended.
bool call_kernel(const Kernel& kernel, const KernelContext::Site& site, std::span<const KernelContext::Input> inputs,
                 std::span<Tensor> outputs, std::span<const ValueInfo> output_infos);

/// An op with its attributes, ready to run on tensors of any shape. Eager calls, constant folding and the parts of a
/// plan that are not specialised all go through it. It remembers what it prepared for the last few shapes.
class BoundOp {
 public:
  struct Analysis {
    std::vector<ValueInfo> outputs;
    std::optional<Work> work;
    std::optional<Stages> stages;
    std::vector<int> consulted;  // The inputs whose values were asked for.

    bool knows_shapes() const;
    bool knows_values() const;
  };

  /// `attrs` are resolved. An error in them is thrown when the op runs.
  BoundOp(const Op& op, Attrs attrs);
  ~BoundOp();

  const Op& op() const { return op_; }
  const OpTraits& traits() const { return op_.spec.traits; }
  const Attrs& attrs() const { return attrs_; }
  std::span<const ArgType> input_types() const { return input_types_; }
  std::span<const ArgType> output_types() const { return output_types_; }
  bool is_pure() const { return is_pure_; }
  /// Empty if the op has only `work`.
  const Kernel& kernel() const { return kernel_; }

  /// Runs the shape rule, and `work` or `stages`, on inputs whose shapes are all known.
  /// `for_device` lets `device_stages` give the stages.
  Analysis analyse(std::span<const ValueInfo* const> inputs, bool for_device = false) const;

  /// Fills `outputs`, which come in invalid. Returns false if the kernel suspended.
  bool run(const KernelContext::Site& site, std::span<const KernelContext::Input> inputs,
           std::span<Tensor> outputs) const;

  /// Runs the op ahead of time on inputs that are all known. Gives nothing if it fails, so that the error waits for a
  /// real run, or if its outputs might take more than `max_bytes`.
  std::optional<std::vector<Tensor>> fold(std::vector<Tensor> inputs, size_t max_bytes,
                                          const KernelContext::Site& site) const;

 private:
  struct Prepared;

  std::shared_ptr<const Prepared> prepared_for(std::span<const KernelContext::Input> inputs, int threads) const;
  std::shared_ptr<const Prepared> prepare(std::span<const KernelContext::Input> inputs, int threads) const;
  bool run_work(const Prepared& prepared, ThreadPool& pool, std::span<const KernelContext::Input> inputs,
                std::span<Tensor> outputs) const;
  static void run_stages(const Prepared& prepared, ThreadPool& pool, std::span<const KernelContext::Input> inputs,
                         std::span<Tensor> outputs);

  const Op& op_;
  Attrs attrs_;
  std::vector<ArgType> input_types_;
  std::vector<ArgType> output_types_;
  bool is_pure_;
  Kernel kernel_;
  std::exception_ptr attrs_error_;

  mutable std::mutex mutex_;
  mutable std::vector<std::shared_ptr<const Prepared>> recent_;  // Most recently used first.
};

}  // namespace runnel
