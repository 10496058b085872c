#pragma once

#include <cstdint>
#include <memory>

#include "runnel/ops/containers/lookup_table.h"

namespace runnel {

struct DenseLayout {
  int64_t initial_buckets;
  float max_load;
};

/// A mutable table whose keys may be vectors, and whose contents are its buckets: a row for each, used or not.
/// Two keys are set aside to mark the unused ones. If `deleted_key` is invalid, nothing can be removed.
std::shared_ptr<Table> make_dense_table(const Tensor& empty_key, const Tensor& deleted_key, const TensorSpec& value,
                                        DenseLayout layout);

}  // namespace runnel
