#pragma once

// Random streams as TensorFlow's kernels seed and read them, for an op of any family.

#include <array>
#include <cstddef>
#include <cstdint>

#include "runnel/compute/philox.h"
#include "runnel/graph/attrs.h"
#include "runnel/graph/kernel_context.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {

/// The types of seeds, and of random integers.
using WideIntegers = Types<int32_t, int64_t, uint32_t, uint64_t>;

/// A stream that no seed can repeat.
Philox unpredictable_stream();

/// The stream that a stateless op makes of its `seed` input, which must hold two integers.
Philox stream_of_seed(const Tensor& seed);

/// The stream of a stateful op, from its `seed` and `seed2` attributes. If both are zero it is unpredictable.
class NodeSeeds {
 public:
  NodeSeeds() = default;
  explicit NodeSeeds(const Attrs& attrs);

  /// Where the stream begins, for an op that keeps its own position. Unseeded, it differs on each call.
  Philox start() const { return start_.key == 0 && start_.stream == 0 ? unpredictable_stream() : start_; }
  /// The next `blocks` of the node's stream, each of four words. This takes up the op's `KernelContext::state`.
  Philox reserve(const KernelContext& c, uint64_t blocks) const;

 private:
  Philox start_;
};

/// Reads a stream one number at a time.
class RandomNumbers {
 public:
  explicit RandomNumbers(Philox start) : next_(start) {}

  uint32_t word() {
    if (used_ == available_) refill();
    const size_t index = used_++;
    return blocks_[index / words_per_block][index % words_per_block];
  }
  uint64_t word64() {
    const uint64_t low = word();
    return low | uint64_t{word()} << 32;
  }

  /// In [0, 1).
  float uniform_float() { return unit_float(word()); }
  double uniform_double() {
    const uint32_t first = word();
    return unit_double(first, word());
  }

  /// Each number below `count` is equally likely. A count of zero takes a word and gives zero.
  uint32_t below(uint32_t count) { return unbiased<uint32_t, &RandomNumbers::word>(count); }
  uint64_t below64(uint64_t count) { return unbiased<uint64_t, &RandomNumbers::word64>(count); }

 private:
  static constexpr size_t words_per_block = std::tuple_size_v<Philox::Block>;

  template <class Bits, Bits (RandomNumbers::*Next)()>
  Bits unbiased(Bits count) {
    Bits bits = (this->*Next)();
    if ((count & (count - 1)) == 0) return count == 0 ? 0 : bits & (count - 1);
    // Leaving out the lowest values leaves a whole multiple of `count`.
    const Bits left_out = ~Bits{0} % count + 1;
    while (bits < left_out) bits = (this->*Next)();
    return bits % count;
  }
  void refill();

  Philox next_;
  std::array<Philox::Block, 64> blocks_;
  size_t available_ = 0;  // In words.
  size_t used_ = 0;
};

}  // namespace runnel
