#pragma once

#include <optional>
#include <span>
#include <string>

#include "runnel/formats/checkpoint.h"

namespace runnel {

struct SavedTensor {
  std::string name;
  Tensor value;
  /// Where `value` lies, if it is only a part of the tensor with that name.
  std::optional<TensorSlice> slice;
};

std::string shard_path(const std::string& prefix, int shard, int shard_count);

/// Writes a V2 checkpoint of one shard, and makes its folder. Each file appears whole or not at all, the index last.
void write_checkpoint(const std::string& prefix, std::span<const SavedTensor> tensors);

/// Makes one checkpoint of several, by renaming their shards and joining their indexes.
void merge_checkpoints(std::span<const std::string> prefixes, const std::string& merged_prefix);

}  // namespace runnel
