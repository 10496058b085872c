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

/// Throws `InvalidArgument` unless the value has the shape of the slice.
void check_slice_fits(const SavedTensor& tensor);

/// Writes a V2 checkpoint of one shard, and makes its folder. It replaces an old one as a whole or not at all.
void write_checkpoint(const std::string& prefix, std::span<const SavedTensor> tensors,
                      ThreadPool& pool = ThreadPool::serial());

/// Makes one checkpoint of several, by renaming their shards and joining their indexes. It replaces an old one
/// likewise.
void merge_checkpoints(std::span<const std::string> prefixes, const std::string& merged_prefix);

}  // namespace runnel
