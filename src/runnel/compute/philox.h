#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace runnel {

/// A position in a Philox4x32-10 stream, keyed as TensorFlow keys it. Any position can be reached at once, so threads
/// share out a stream without changing it.
struct Philox {
  using Block = std::array<uint32_t, 4>;

  uint64_t key = 0;
  uint64_t stream = 0;    // The counter's high half.
  uint64_t position = 0;  // Its low half, in blocks.

  Philox skipped(uint64_t blocks) const { return {key, stream, position + blocks}; }

  /// Writes every `step`th block from this position on.
  void generate(std::span<Block> blocks, uint64_t step = 1) const;
};

}  // namespace runnel
