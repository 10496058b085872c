#pragma once

// Gives each worker its share of a pipeline, by making the pipeline again with a shard in the right place.

#include "runnel/ops/data/dataset.h"

namespace runnel::datasets {

/// The first five have the numbers of TensorFlow's `AutoShardPolicy`.
enum class ShardPolicy : int8_t {
  off = -1,
  files_or_data,
  files,
  data,
  hints,
  /// Each record of the pipeline's sources goes to one worker, and is dropped by the others as early as can be.
  records,
  /// The workers take turns at the elements.
  turns,
};

struct Share {
  int64_t workers = 1;
  int64_t index = 0;
  /// Among how many a rebatched dataset is split, for the policy `data`.
  int64_t replicas = 0;
};

/// With `records` and `turns`, a random stage whose result the workers must agree on gets a seed if it has none.
DatasetPtr share_of(const KernelContext& c, const DatasetPtr& dataset, ShardPolicy policy, Share share);

}  // namespace runnel::datasets
