#pragma once

#include <map>
#include <string>
#include <vector>

#include "runnel/formats/checkpoint.h"

namespace runnel {

/// The files that a path names, in order. Its last part may have the shell's wildcards.
std::vector<std::string> files_matching(const std::string& pattern);

/// Reads a checkpoint in the format that came before V2: one or more tables, each with slices of some tensors.
/// It holds all of the files in memory.
class V1CheckpointReader {
 public:
  explicit V1CheckpointReader(const std::string& pattern);

  /// These throw `NotFound` for a name that the checkpoint lacks.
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
