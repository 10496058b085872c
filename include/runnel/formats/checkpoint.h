#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runnel/base/thread_pool.h"
#include "runnel/graph/value_info.h"

namespace runnel {

/// A box inside a tensor: where it starts on each axis, and its size.
struct TensorSlice {
  Shape whole;
  Dims start;
  Shape shape;
  /// The axes that were spelled "-". TensorFlow finds a saved slice by its spelling, and cannot recut every type.
  Dims open_axes;
};

/// Reads a slice as `SaveV2` spells it: "4 5 0,2:-" is the first two rows of a 4 by 5 tensor.
TensorSlice parse_tensor_slice(std::string_view text);

/// Reads a V2 checkpoint: the files PREFIX.index and PREFIX.data-*. Many threads may read at a time.
/// A file that is missing gives `NotFound`, and one that is cut off or fails its checksum gives `DataLoss`.
class CheckpointReader {
 public:
  explicit CheckpointReader(const std::string& prefix);
  ~CheckpointReader();

  /// In sorted order.
  std::vector<std::string> names() const;
  /// These throw `NotFound` for a name that the checkpoint lacks.
  TensorSpec spec(std::string_view name) const;
  Tensor read(std::string_view name) const;
  /// Tensors that are equal may share their memory, since Keras saves each weight under two names.
  std::vector<Tensor> read_all(std::span<const std::string> names, ThreadPool& pool = ThreadPool::serial()) const;
  /// The slice need not be one of those that the tensor was saved in.
  Tensor read(std::string_view name, const TensorSlice& slice) const;

 private:
  class Bundle;
  std::unique_ptr<Bundle> bundle_;
};

}  // namespace runnel
