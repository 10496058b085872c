#pragma once

#include <map>
#include <string>
#include <vector>

#include "runnel/formats/checkpoint_writer.h"

namespace runnel {

/// Writes a checkpoint of one file in the format that came before V2, whole or not at all.
void write_v1_checkpoint(const std::string& path, std::span<const SavedTensor> tensors);

/// Reads a checkpoint in the format that came before V2: one or more tables, each with slices of some tensors.
/// It holds all of the files in memory.
class V1CheckpointReader {
 public:
  /// `paths` are the files that fit `pattern`, which is how errors name the checkpoint.
  V1CheckpointReader(const std::string& pattern, std::span<const std::string> paths);

  /// In sorted order.
  std::vector<std::string> names() const;
  /// These throw `NotFound` for a name that the checkpoint lacks.
  TensorSpec spec(const std::string& name) const { return find(name).spec; }
  Tensor read(const std::string& name) const;
  Tensor read(const std::string& name, const TensorSlice& wanted) const;

 private:
  struct Piece {
    TensorSlice slice;
    std::string message;
  };
  struct Saved {
    TensorSpec spec;
    std::vector<Piece> pieces;
  };

  void add_file(const std::string& path);
  const Saved& find(const std::string& name) const;

  std::string pattern_;
  std::map<std::string, Saved> tensors_;
};

}  // namespace runnel
