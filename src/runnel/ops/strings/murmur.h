#pragma once

// The steps of MurmurHash64A.

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace runnel {

inline constexpr uint64_t murmur_multiplier = 0xc6a4a7935bd1e995;

constexpr uint64_t murmur_fold(uint64_t x) { return x ^ (x >> 47); }
constexpr uint64_t murmur_scramble(uint64_t word) { return murmur_fold(word * murmur_multiplier) * murmur_multiplier; }
constexpr uint64_t murmur_finish(uint64_t hash) { return murmur_fold(murmur_fold(hash) * murmur_multiplier); }

/// MurmurHash64A, with TensorFlow's seed.
inline uint64_t murmur_hash(std::string_view text) {
  uint64_t hash = 0xdecafcaffe ^ (text.size() * murmur_multiplier);
  while (!text.empty()) {
    uint64_t word = 0;
    const size_t count = std::min(text.size(), sizeof(word));
    std::memcpy(&word, text.data(), count);
    hash = (hash ^ (count == sizeof(word) ? murmur_scramble(word) : word)) * murmur_multiplier;
    text.remove_prefix(count);
  }
  return murmur_finish(hash);
}

}  // namespace runnel
