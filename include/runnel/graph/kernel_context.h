#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string_view>

#include "runnel/base/thread_pool.h"
#include "runnel/graph/resources.h"
#include "runnel/graph/signature.h"
#include "runnel/graph/value_info.h"

namespace runnel {

class VariableState;

/// What a kernel sees. The shape rule has already passed on these inputs.
class KernelContext {
 public:
  struct Input {
    Tensor* tensor;
    bool is_last_use;  // The kernel may move from it.
  };
  /// Where an op runs, and which of its uses this is.
  struct Site {
    ThreadPool& pool;
    Resources& resources;
    std::string_view node_name;
    OpState* state = nullptr;                  // Null for a pure op.
    std::shared_ptr<void>* pending = nullptr;  // Null for an op that does not block.
  };

  KernelContext(const Site& site, std::span<const Input> inputs, std::span<Tensor> outputs,
                std::span<const ValueInfo> output_infos)
      : site_(site), inputs_(inputs), outputs_(outputs), output_infos_(output_infos) {}

  int input_count() const { return static_cast<int>(inputs_.size()); }
  /// Read-only, and perhaps borrowed. A ref input is a resource handle.
  const Tensor& input(int input) const { return *inputs_[input].tensor; }
  /// The input, in a form that is safe to keep. If it then `is_unique`, it may be changed and given as an output.
  /// Afterwards `input` must not be called for it.
  Tensor take_input(int input);
  /// The object behind a scalar resource or variant input. Throws `InvalidArgument` unless it is a `T`.
  template <class T>
  T& object(int input) const {
    return object_of<T>(this->input(input));
  }
  /// The variable that a resource or ref input names.
  VariableState& variable(int input) const;

  int output_count() const { return static_cast<int>(outputs_.size()); }
  DType output_dtype(int output) const { return output_infos_[output].dtype; }
  const Shape& output_shape(int output) const { return output_infos_[output].shape; }
  /// Uninitialised memory of the shape that the rule gave.
  Tensor& output(int output);
  /// The same, for an output whose shape depends on data.
  Tensor& allocate_output(int output, Shape shape);
  /// Gives an existing tensor as an output. It may be, or view, an input.
  void set_output(int output, Tensor value);

  ThreadPool& pool() const { return site_.pool; }
  Resources& resources() const { return site_.resources; }
  /// Empty in eager execution.
  std::string_view node_name() const { return site_.node_name; }

  /// A stateful op's own state, made by `make()` on first use. It lasts as long as the session, or the eager
  /// environment, and concurrent runs share it.
  template <class T, class Make>
  std::shared_ptr<T> state(const Make& make) const {
    return std::static_pointer_cast<T>(site_.state->get([&]() -> std::shared_ptr<void> { return make(); }));
  }

  /// For an op that blocks: gives up for now. The kernel is called again with the same inputs, at the latest after the
  /// next `Resources::notify`.
  void suspend() { suspended_ = true; }
  bool suspended() const { return suspended_; }
  /// For an op that blocks: a `T`, made by `make()`, that lasts across the calls of one attempt. It is destroyed when
  /// the attempt finishes, fails or is cancelled.
  template <class T, class Make>
  T& pending(const Make& make) const {
    if (!*site_.pending) *site_.pending = make();
    return *static_cast<T*>(site_.pending->get());
  }

 private:
  const Site& site_;
  std::span<const Input> inputs_;
  std::span<Tensor> outputs_;
  std::span<const ValueInfo> output_infos_;
  bool suspended_ = false;
};

/// Concurrent runs share a kernel, so it must not change itself.
using Kernel = std::function<void(KernelContext&)>;

}  // namespace runnel
