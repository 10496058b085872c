#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <span>

namespace runnel {

/// A position in a Philox4x32-10 stream, keyed as TensorFlow keys it. Any position can be reached at once, so threads
/// share out a stream without changing it.
struct Philox {
  using Block = std::array<uint32_t, 4>;
  static constexpr int float_bits = 23;

  uint64_t key = 0;
  uint64_t stream = 0;    // The counter's high half.
  uint64_t position = 0;  // Its low half, in blocks.

  Philox skipped(uint64_t blocks) const {
    const uint64_t next = position + blocks;
    return {key, stream + (next < position ? 1 : 0), next};
  }

  /// The block at this position.
  Block block() const;
  /// Writes every `step`th block from this position on.
  void generate(std::span<Block> blocks, uint64_t step = 1) const;

  // A block makes four floats or two doubles.

  /// Samples in [0, 1). A float is made of the low `bits` of its word.
  void uniform(std::span<float> samples, int bits = float_bits) const;
  void uniform(std::span<double> samples) const;
  /// Standard normal samples from every `step`th block: the Box-Muller transform of each pair of uniform ones.
  void normal(std::span<float> samples, uint64_t step = 1) const;
  void normal(std::span<double> samples, uint64_t step = 1) const;
};

// Random bits as the fraction of a number in [1, 2), less 1.

inline float unit_float(uint32_t word, int bits = Philox::float_bits) {
  return std::bit_cast<float>(0x3f800000 | (word & ((1U << bits) - 1)) << (Philox::float_bits - bits)) - 1;
}

inline double unit_double(uint32_t first, uint32_t second) {
  return std::bit_cast<double>(uint64_t{0x3ff00000 | (first & 0xfffff)} << 32 | second) - 1;
}

}  // namespace runnel
