#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runnel/tensor/tensor.h"

namespace runnel {

/// A sound input, and what reading it gives.
struct Seed {
  std::string bytes;
  Tensor expected;
};

/// One of the readers that Runnel has written itself.
struct FuzzTarget {
  std::string_view name;
  std::vector<Seed> (*seeds)();
  /// Reads all that the bytes hold, and gives a part of it.
  Tensor (*read)(std::string_view bytes);
  /// The format has `TensorProto`s, in which one value may stand for a tensor of any size.
  bool may_ask_for_any_memory = false;
};

std::span<const FuzzTarget> fuzz_targets();

/// Reads the bytes. It throws only if the reader is at fault: for anything but an `Error`, for an error that blames
/// Runnel, and for running out of memory on a small input.
void read_or_refuse(const FuzzTarget& target, std::string_view bytes);

}  // namespace runnel
