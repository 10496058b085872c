#pragma once

// Strings are copied into and out of a run, on its threads.

#include <vector>

#include "runnel/base/thread_pool.h"
#include "runnel/tensor/tensor.h"
#include "tensorflow/c/c_api.h"

namespace runnel {

/// The copies of the strings that a run is fed. A later run overwrites them, since allocating and freeing each string
/// costs more than most ops spend on it.
class FedStrings {
 public:
  /// `strings` is the run's feed of this number.
  Tensor copy(size_t feed, const TF_Tensor& strings, ThreadPool& pool);

 private:
  std::vector<Tensor> kept_;
};

TF_Tensor* new_result_handle(Tensor&& tensor, ThreadPool& pool);

}  // namespace runnel
