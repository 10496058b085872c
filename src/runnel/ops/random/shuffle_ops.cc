// Random permutations: of a tensor's rows, and of single indices.

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <vector>

#include "runnel/base/memory.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/random/seeding.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

/// Fisher and Yates's shuffle, which takes one word for each item but the last.
template <class T>
void shuffle_items(std::span<T> items, Philox start) {
  RandomNumbers random(start);
  for (size_t i = 0; i + 1 < items.size(); ++i) {
    const auto choices =
        static_cast<uint32_t>(std::min<size_t>(items.size() - i, std::numeric_limits<uint32_t>::max()));
    std::swap(items[i], items[i + random.word() % choices]);
  }
}

void shuffle_rows(const Draw& draw) {
  const Tensor& input = draw.subject();
  if (input.size() <= 1 || input.shape()[0] == 1) return draw.context().set_output(0, input);
  const int64_t count = input.shape()[0];
  const Philox start = draw.reserve(ceil_div<uint64_t>(count - 1, std::tuple_size_v<Philox::Block>));
  Tensor& output = draw.output();
  // Moving plain rows of one word or two costs no more than moving their numbers.
  const size_t row_bytes = input.byte_size() / count;
  if (input.size() == count && !Owners::dtypes.contains(input.dtype()) && (row_bytes == 4 || row_bytes == 8)) {
    copy_elements(input.dtype(), input.data(), output.data(), count);
    Tensor bits = output.reinterpreted(row_bytes == 4 ? DType::int32 : DType::int64, {count});
    return dispatch<Indices>(bits.dtype(), [&]<class T>() { shuffle_items(bits.values<T>(), start); });
  }
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  shuffle_items(std::span(order), start);
  gather_rows(input, AroundAxis(input.shape(), 0), order, output, draw.context().pool());
}

constexpr Distribution shuffle{[](ShapeContext& c, const Seeding&) { c.set_output(0, c.shape(0)); }, shuffle_rows};

constexpr int64_t key_words = 3;
constexpr int64_t min_rounds = 4;
constexpr int64_t max_rounds = 1000;

/// A permutation of the numbers of an even count of bits: the Simon block cipher (Beaulieu and others, 2013), with
/// TensorFlow's key schedule.
class SimonPermutation {
 public:
  using Key = std::array<uint32_t, key_words>;

  /// The halves of a block are at least a byte wide, and together hold the numbers below `limit`. The rounding is
  /// TensorFlow's, by which a `limit` that is a power of four from 2^16 on lands where zero does.
  static int half_bits_for(uint64_t limit) {
    constexpr uint64_t fewest_blocks = 1 << 16;
    return ceil_div(static_cast<int>(std::ceil(std::log2(static_cast<double>(std::max(limit, fewest_blocks))))), 2);
  }

  SimonPermutation(const Key& key, int half_bits, int64_t rounds)
      : key_(key), half_bits_(half_bits), mask_((uint64_t{1} << half_bits) - 1) {
    constexpr uint64_t constant_sequence = 0x7369f885192c0ef5;
    for (const uint32_t word : key) round_keys_.push_back(word & mask_);
    for (uint64_t sequence = constant_sequence & mask_; std::ssize(round_keys_) < rounds; sequence >>= 1) {
      const uint64_t last = round_keys_.back();
      const uint64_t oldest = round_keys_[round_keys_.size() - key_words];
      round_keys_.push_back((mask_ - 3) ^ (sequence & 1) ^ oldest ^ rotate(last, half_bits - 3) ^
                            rotate(last, half_bits - 4));
    }
  }

  bool is_for(const Key& key, int half_bits) const { return key == key_ && half_bits == half_bits_; }

  uint64_t operator()(uint64_t block) const {
    uint64_t changed = (block >> half_bits_) & mask_;
    uint64_t kept = block & mask_;
    for (const uint64_t key : round_keys_) {
      changed ^= (rotate(kept, 1) & rotate(kept, 8)) ^ rotate(kept, 2) ^ key;
      std::swap(changed, kept);
    }
    return changed << half_bits_ | kept;
  }

 private:
  uint64_t rotate(uint64_t half, int left) const { return (half << left | half >> (half_bits_ - left)) & mask_; }

  Key key_;
  int half_bits_;
  uint64_t mask_;
  SmallVector<uint64_t, 8> round_keys_;
};

void index_shuffle_rule(ShapeContext& c) {
  const Shape& seed = c.with_min_rank(1, 1, "seed");
  if (c.shape(0).rank() > 1 || c.shape(2).rank() > 1 || seed.rank() > 2 ||
      (seed[-1] != key_words && seed[-1] != unknown)) {
    throw InvalidArgument(
        "index and max_index must be scalars or vectors, and seed must have shape [3] or [n, 3], "
        "but their shapes are {}, {} and {}",
        c.shape(0), c.shape(2), seed);
  }
  Shape vector = Shape::of_rank(1);
  bool all_scalars = true;
  bool any_vector = false;
  for (const Shape& batch : {c.shape(0), c.shape(2), seed.has_rank() ? seed.slice(0, seed.rank() - 1) : seed}) {
    all_scalars &= batch.is_scalar();
    any_vector |= batch.rank() == 1;
    if (batch.rank() == 1) vector = merge(vector, batch);
  }
  if (any_vector || all_scalars) c.set_output(0, any_vector ? vector : Shape());
}

std::vector<SimonPermutation::Key> read_keys(const Tensor& seed) {
  std::vector<SimonPermutation::Key> keys(seed.size() / key_words);
  dispatch<WideIntegers>(seed.dtype(), [&]<class T>() {
    const std::span<const T> words = seed.values<T>();
    for (size_t i = 0; i < words.size(); ++i) keys[i / key_words][i % key_words] = static_cast<uint32_t>(words[i]);
  });
  return keys;
}

template <class T>
void shuffle_indices(KernelContext& c, int64_t rounds) {
  const std::span<const T> indices = c.input(0).values<T>();
  const std::vector<SimonPermutation::Key> keys = read_keys(c.input(1));
  const std::span<const T> limits = c.input(2).values<T>();
  const std::span<T> output = c.output(0).values<T>();
  const auto at = [](const auto& values, int64_t i) { return values[values.size() == 1 ? 0 : i]; };
  constexpr int64_t round_cycles = 64;  // Allows for the several passes that an index takes to come back in range.
  c.pool().for_ranges(std::ssize(output), rounds * round_cycles, [&](int64_t first, int64_t last) {
    std::optional<SimonPermutation> permutation;
    for (int64_t i = first; i < last; ++i) {
      const T index = at(indices, i);
      const T limit = at(limits, i);
      if (std::cmp_less(index, 0) || index > limit) {
        throw InvalidArgument("index {} must be between 0 and max_index {}", index, limit);
      }
      const int half_bits = SimonPermutation::half_bits_for(limit);
      if (!permutation || !permutation->is_for(at(keys, i), half_bits)) {
        permutation.emplace(at(keys, i), half_bits, rounds);
      }
      // Following the index's cycle until it is back in range permutes the range.
      uint64_t shuffled = (*permutation)(index);
      while (std::cmp_greater(shuffled, limit)) shuffled = (*permutation)(shuffled);
      output[i] = static_cast<T>(shuffled);
    }
  });
}

Kernel index_shuffle_kernel(const Attrs& attrs) {
  const int64_t rounds = attrs.get<int64_t>("rounds");
  if (rounds < min_rounds || rounds > max_rounds || rounds % 2 != 0) {
    throw InvalidArgument("rounds must be an even number from {} to {}, not {}", min_rounds, max_rounds, rounds);
  }
  return [rounds](KernelContext& c) {
    dispatch<WideIntegers>(c.output_dtype(0), [&]<class T>() { shuffle_indices<T>(c, rounds); });
  };
}

}  // namespace

OpTable shuffle_ops() {
  return {
      random_op("RandomShuffle", shuffle, by_attributes),
      random_op("StatelessShuffle", shuffle, by_key),
      {.name = "RandomIndexShuffle",
       .shape = index_shuffle_rule,
       .kernel = index_shuffle_kernel,
       .gradient = no_gradient},
  };
}

}  // namespace runnel
