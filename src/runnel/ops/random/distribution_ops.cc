// Uniform and normal samples. Given seeds, they are the ones that TensorFlow draws, on any number of threads.

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <numbers>
#include <random>

#include "runnel/base/memory.h"
#include "runnel/compute/philox.h"
#include "runnel/graph/op_spec.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

using Block = Philox::Block;

// A run moves the stream on by this many blocks for each sample, used or not.
constexpr uint64_t blocks_reserved_per_sample = 256;

/// The stream of one node. Seeds that are both zero ask for an unpredictable one.
class RandomStream {
 public:
  explicit RandomStream(Philox start) : start_(start) {
    if (start.key != 0 || start.stream != 0) return;
    std::random_device device;
    std::uniform_int_distribution<uint64_t> any;
    start_ = {.key = any(device), .stream = any(device)};
  }

  Philox reserve(uint64_t samples) { return start_.skipped(used_.fetch_add(samples * blocks_reserved_per_sample)); }

 private:
  Philox start_;
  std::atomic<uint64_t> used_ = 0;
};

/// The samples that one block makes: each takes one word, or two if it has 64 bits.
template <class T>
using Group = std::array<T, sizeof(T) == 8 ? 2 : 4>;

template <class T>
constexpr int64_t group_size = std::tuple_size_v<Group<T>>;

/// Sample `i` of a block, in [0, 1): random bits as the fraction of a number in [1, 2), less 1.
template <class T>
Widened<T> unit_sample(const Block& block, size_t i) {
  if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<double>(uint64_t{0x3ff00000 | (block[2 * i] & 0xfffff)} << 32 | block[2 * i + 1]) - 1;
  } else {
    constexpr int float_bits = 23;
    constexpr int bits = std::is_same_v<T, float> ? float_bits : std::is_same_v<T, Half> ? 10 : 7;
    return std::bit_cast<float>(0x3f800000 | (block[i] & ((1U << bits) - 1)) << (float_bits - bits)) - 1;
  }
}

/// The Box-Muller transform of each pair of uniform samples.
template <class Real>
Group<Real> normal_samples(const Block& block) {
  constexpr auto smallest = static_cast<Real>(1e-7);  // Keeps the logarithm finite.
  Group<Real> samples;
  for (size_t i = 0; i < samples.size(); i += 2) {
    const Real radius = std::sqrt(-2 * std::log(std::max(unit_sample<Real>(block, i), smallest)));
    const auto angle = static_cast<Real>(2 * std::numbers::pi * unit_sample<Real>(block, i + 1));
    samples[i] = radius * std::sin(angle);
    samples[i + 1] = radius * std::cos(angle);
  }
  return samples;
}

/// Fills the output with groups. Group `g` is `make(block, position)`, for the block `g * step` after `start`.
template <class T, class Make>
void fill_groups(KernelContext& c, Philox start, uint64_t step, int64_t group_cycles, const Make& make) {
  constexpr int64_t batch = 128;
  const std::span<T> output = c.output(0).values<T>();
  const int64_t whole = std::ssize(output) / group_size<T>;
  c.pool().for_ranges(ceil_div(whole, batch), batch * group_cycles, [&](int64_t first_batch, int64_t last_batch) {
    std::array<Block, batch> blocks;
    for (int64_t first = first_batch * batch; first < last_batch * batch; first += batch) {
      const int64_t count = std::min(batch, whole - first);
      start.skipped(first * step).generate(std::span(blocks).first(count), step);
      for (int64_t i = 0; i < count; ++i) {
        const Group<T> group = make(blocks[i], start.skipped((first + i) * step));
        std::copy_n(group.begin(), group_size<T>, &output[(first + i) * group_size<T>]);
      }
    }
  });
  if (const std::span<T> tail = output.subspan(whole * group_size<T>); !tail.empty()) {
    const Philox position = start.skipped(whole * step);
    Block block;
    position.generate({&block, 1});
    std::copy_n(make(block, position).begin(), tail.size(), tail.begin());
  }
}

constexpr int64_t uniform_group_cycles = 16;
constexpr int64_t normal_group_cycles = 160;

template <class T, class Sample>
Group<T> make_group(const Sample& sample) {
  Group<T> group;
  for (size_t i = 0; i < group.size(); ++i) group[i] = static_cast<T>(sample(i));
  return group;
}

void draw_uniform(KernelContext& c, Philox start) {
  dispatch<Floats>(c.output_dtype(0), [&]<class T>() {
    fill_groups<T>(c, start, 1, uniform_group_cycles, [](const Block& block, Philox) {
      return make_group<T>([&](size_t i) { return unit_sample<T>(block, i); });
    });
  });
}

void draw_integers(KernelContext& c, Philox start) {
  if (c.output(0).size() == 0) return;
  const int64_t low = c.input(1).as_index();
  const int64_t high = c.input(2).as_index();
  if (low >= high) throw InvalidArgument("minval {} must be less than maxval {}", low, high);
  dispatch<Indices>(c.output_dtype(0), [&]<class T>() {
    using Bits = std::make_unsigned_t<T>;
    const Bits count = static_cast<Bits>(high) - static_cast<Bits>(low);
    fill_groups<T>(c, start, 1, 2 * uniform_group_cycles, [&](const Block& block, Philox) {
      const auto bits = std::bit_cast<Group<Bits>>(block);
      return make_group<T>([&](size_t i) { return static_cast<Bits>(low) + bits[i] % count; });
    });
  });
}

void draw_normal(KernelContext& c, Philox start) {
  dispatch<Floats>(c.output_dtype(0), [&]<class T>() {
    fill_groups<T>(c, start, 1, normal_group_cycles, [](const Block& block, Philox) {
      const auto samples = normal_samples<Widened<T>>(block);
      return make_group<T>([&](size_t i) { return samples[i]; });
    });
  });
}

/// Keeps the normal samples within two deviations, reading on from `position` until it has a group of them.
template <class T>
Group<T> truncated_group(Block block, Philox position) {
  Group<T> group;
  size_t found = 0;
  while (true) {
    for (const auto sample : normal_samples<Widened<T>>(block)) {
      if (std::abs(sample) < 2) group[found++] = static_cast<T>(sample);
      if (found == group.size()) return group;
    }
    position = position.skipped(1);
    position.generate({&block, 1});
  }
}

void draw_truncated_normal(KernelContext& c, Philox start) {
  dispatch<Floats>(c.output_dtype(0), [&]<class T>() {
    constexpr uint64_t words_per_sample = 256;  // How far apart TensorFlow starts its groups.
    constexpr uint64_t step = group_size<T> * words_per_sample / std::tuple_size_v<Block>;
    fill_groups<T>(c, start, step, normal_group_cycles, truncated_group<T>);
  });
}

void sampling_rule(ShapeContext& c) {
  for (int i = 1; i < c.input_count(); ++i) c.with_rank(i, 0, "each of minval and maxval");
  c.set_output(0, c.new_shape(0));
}

OpSpec sampling_op(std::string_view name, void (*draw)(KernelContext&, Philox)) {
  return {.name = name,
          .shape = sampling_rule,
          .kernel = [draw](const Attrs& attrs) -> Kernel {
            const Philox start{.key = static_cast<uint64_t>(attrs.get<int64_t>("seed")),
                               .stream = static_cast<uint64_t>(attrs.get<int64_t>("seed2"))};
            return [draw, start](KernelContext& c) {
              const auto stream = c.state<RandomStream>([&] { return std::make_shared<RandomStream>(start); });
              draw(c, stream->reserve(c.output(0).size()));
            };
          },
          .gradient = no_gradient};
}

}  // namespace

OpTable distribution_ops() {
  return {
      sampling_op("RandomUniform", draw_uniform),
      sampling_op("RandomUniformInt", draw_integers),
      sampling_op("RandomStandardNormal", draw_normal),
      sampling_op("TruncatedNormal", draw_truncated_normal),
  };
}

}  // namespace runnel
