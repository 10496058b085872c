#pragma once

#include <memory>
#include <mutex>

#include "runnel/cuda/kernel.h"

struct cublasLtContext;

namespace runnel::cuda {

/// Matrix products on cuBLASLt, which is started on first use.
class Blas {
 public:
  Blas(const Queue& queue, bool allow_tf32) : queue_(queue), allow_tf32_(allow_tf32) {}

  /// Throws `Unimplemented` for a form that the library lacks.
  Step prepare(const MatMul& product);

 private:
  std::shared_ptr<cublasLtContext> handle();

  Queue queue_;
  bool allow_tf32_;
  std::mutex mutex_;
  std::shared_ptr<cublasLtContext> handle_;
};

/// The one stride that steps through a batch of matrices. Throws `Unimplemented` if there is none.
int64_t batch_stride(const Shape& batch, const Dims& strides);

}  // namespace runnel::cuda
