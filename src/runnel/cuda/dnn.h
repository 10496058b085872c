#pragma once

#include <memory>
#include <mutex>

#include "runnel/cuda/kernel.h"

struct cudnnContext;

namespace runnel::cuda {

/// Convolutions on cuDNN, which is started on first use.
class Dnn {
 public:
  Dnn(const Queue& queue, bool allow_tf32) : queue_(queue), allow_tf32_(allow_tf32) {}

  /// Throws `Unimplemented` for a form that the library lacks.
  Step prepare(const Conv& conv, const StepOptions& options);

 private:
  Step prepare_even(const Conv& conv);

  Queue queue_;
  bool allow_tf32_;
  std::mutex mutex_;  // A handle is for one thread at a time.
  std::shared_ptr<cudnnContext> handle_;
};

}  // namespace runnel::cuda
