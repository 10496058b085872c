#include "runnel/ops/random/random_stream.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <random>

namespace runnel {
namespace {

struct NodeStream {
  explicit NodeStream(Philox start) : start(start) {}

  Philox start;
  std::atomic<uint64_t> used = 0;
};

}  // namespace

Philox unpredictable_stream() {
  std::random_device device;
  std::uniform_int_distribution<uint64_t> any;
  return {.key = any(device), .stream = any(device)};
}

Philox stream_of_seed(const Tensor& seed) {
  if (seed.shape() != Shape{2}) throw InvalidArgument("seed must have shape [2], but its shape is {}", seed.shape());
  // The seeds are the counter of one block under TensorFlow's fixed key, so that close seeds give unrelated streams.
  Philox scrambler{.key = 0x02461e293ec8f720};
  dispatch<WideIntegers>(seed.dtype(), [&]<class T>() {
    scrambler.position = static_cast<uint64_t>(seed.values<T>()[0]);
    scrambler.stream = static_cast<uint64_t>(seed.values<T>()[1]);
  });
  const auto [key, stream] = std::bit_cast<std::array<uint64_t, 2>>(scrambler.block());
  return {.key = key, .stream = stream};
}

NodeSeeds::NodeSeeds(const Attrs& attrs)
    : start_{.key = static_cast<uint64_t>(attrs.get<int64_t>("seed")),
             .stream = static_cast<uint64_t>(attrs.get<int64_t>("seed2"))} {}

Philox NodeSeeds::reserve(const KernelContext& c, uint64_t blocks) const {
  const auto stream = c.state<NodeStream>([&] { return std::make_shared<NodeStream>(start()); });
  return stream->start.skipped(stream->used.fetch_add(blocks));
}

void RandomNumbers::refill() {
  // Batches double, so a reader of a few numbers pays for few, and a long one gets the vector loop.
  const size_t count = std::clamp<size_t>(2 * available_ / words_per_block, 1, blocks_.size());
  next_.generate(std::span(blocks_).first(count));
  next_ = next_.skipped(count);
  available_ = count * words_per_block;
  used_ = 0;
}

}  // namespace runnel
