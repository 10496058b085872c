#pragma once

// The inner loops of products of integers and of bfloat16s.
//
// A *word* is 32 bits that hold one element, or several that follow one another along the depth. One instruction
// multiplies two words and adds the result to a sum of 32 bits, just as for floats. The code that cuts a product into
// tasks only moves elements, so words pass through it as floats, and 64-bit integers as doubles.

#include <cstddef>
#include <cstdint>

#include "runnel/compute/product/kernels.h"

namespace runnel {

/// Sums of integers wrap.
enum class Word : uint8_t {
  int32,
  int16_pair,
  byte_quad,      // Unsigned on the left, and signed on the right.
  bfloat16_pair,  // The sums are floats.
};

constexpr int64_t elements_in(Word word) { return word == Word::int32 ? 1 : word == Word::byte_quad ? 4 : 2; }

/// These kernels take no epilogue. Null if the processor has no instruction for quads or for bfloat16s.
const ProductKernels<float>* word_kernels(Word word);
const ProductKernels<double>& int64_kernels();

/// Makes a word of each column of `rows` dense rows. If those are too few to fill it, the rest is zero.
using JoinRows = void (*)(const void* from, int64_t rows, int64_t columns, uint32_t* words);
/// For a word of several elements.
JoinRows find_join_rows(Word word);

}  // namespace runnel
