#pragma once

// The steps of MurmurHash64A.

#include <cstdint>
#include <cstring>
#include <string_view>

namespace runnel {

inline constexpr uint64_t murmur_multiplier = 0xc6a4a7935bd1e995;

constexpr uint64_t murmur_fold(uint64_t x) { return x ^ (x >> 47); }
constexpr uint64_t murmur_scramble(uint64_t word) { return murmur_fold(word * murmur_multiplier) * murmur_multiplier; }
constexpr uint64_t murmur_finish(uint64_t hash) { return murmur_fold(murmur_fold(hash) * murmur_multiplier); }

/// One to seven bytes as a little-endian number, from loads that overlap.
inline uint64_t short_word(std::string_view bytes) {
  const size_t size = bytes.size();
  const auto placed = [&]<class Part>(size_t at, Part part) {
    std::memcpy(&part, bytes.data() + at, sizeof(part));
    return uint64_t{part} << (8 * at);
  };
  if (size >= sizeof(uint32_t)) return placed(0, uint32_t{}) | placed(size - sizeof(uint32_t), uint32_t{});
  return placed(0, uint8_t{}) | placed(size / 2, uint8_t{}) | placed(size - 1, uint8_t{});
}

/// MurmurHash64A, with TensorFlow's seed.
inline uint64_t murmur_hash(std::string_view text) {
  uint64_t hash = 0xdecafcaffe ^ (text.size() * murmur_multiplier);
  uint64_t word = 0;
  for (; text.size() >= sizeof(word); text.remove_prefix(sizeof(word))) {
    std::memcpy(&word, text.data(), sizeof(word));
    hash = (hash ^ murmur_scramble(word)) * murmur_multiplier;
  }
  if (!text.empty()) hash = (hash ^ short_word(text)) * murmur_multiplier;
  return murmur_finish(hash);
}

}  // namespace runnel
