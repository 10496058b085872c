#pragma once

// The steps of MurmurHash64A.

#include <cstdint>

namespace runnel {

inline constexpr uint64_t murmur_multiplier = 0xc6a4a7935bd1e995;

constexpr uint64_t murmur_fold(uint64_t x) { return x ^ (x >> 47); }
constexpr uint64_t murmur_scramble(uint64_t word) { return murmur_fold(word * murmur_multiplier) * murmur_multiplier; }
constexpr uint64_t murmur_finish(uint64_t hash) { return murmur_fold(murmur_fold(hash) * murmur_multiplier); }

}  // namespace runnel
