// Shuffled and random datasets, and the generators of their seeds.

#include <algorithm>
#include <deque>
#include <limits>
#include <numeric>

#include "runnel/ops/data/archive.h"
#include "runnel/ops/data/seeds.h"
#include "runnel/ops/data/stages.h"

namespace runnel {
namespace datasets {
namespace {

using Generator = std::shared_ptr<SeedGenerator>;

/// Takes a random item out, and puts the oldest in its place, which is what gives TensorFlow's order.
template <class Item>
void draw(std::deque<Item>& buffer, Draws& draws, Item& drawn) {
  std::swap(buffer[draws.word() % buffer.size()], buffer.front());
  std::swap(drawn, buffer.front());
  buffer.pop_front();
}

class Shuffling final : public Cursor {
 public:
  Shuffling(Context& context, const Source& input, int64_t capacity, const Generator& seeds)
      : draws_(seeds->next()), input_(input, context), capacity_(capacity) {}

  bool next(Context& context, Element& element) override {
    while (std::ssize(buffer_) < capacity_ && input_.next(context, spare_)) buffer_.push_back(std::move(spare_));
    if (buffer_.empty()) return false;
    spare_.swap(element);  // Its memory serves the next one that is read.
    draw(buffer_, draws_, element);
    return true;
  }
  void transfer(Archive& archive) override { archive(input_, buffer_, draws_); }

 private:
  Draws draws_;
  Stream input_;
  int64_t capacity_;
  std::deque<Element> buffer_;
  Element spare_;
};

/// The same order for elements in memory. It holds only their indices, and so saves quickly.
class ShufflingIndices final : public Cursor {
 public:
  ShufflingIndices(Context& /*context*/, Source input, int64_t capacity, const Generator& seeds)
      : draws_(seeds->next()), input_(std::move(input)), capacity_(capacity) {}

  bool next(Context& context, Element& element) override {
    while (std::ssize(buffer_) < capacity_ && read_ < count_) buffer_.push_back(read_++);
    if (buffer_.empty()) return false;
    int64_t index = 0;
    draw(buffer_, draws_, index);
    element = input_.at(context, index);
    return true;
  }
  void transfer(Archive& archive) override {
    archive.bounded(read_, count_);
    archive(buffer_, draws_);
  }

 private:
  Draws draws_;
  Source input_;
  int64_t capacity_;
  int64_t count_ = input_.cardinality();
  int64_t read_ = 0;
  std::deque<int64_t> buffer_;
};

/// The order of a pass whose buffer holds everything.
class Permutation {
 public:
  Permutation(Source input, Philox seeds) : input_(std::move(input)), seeds_(seeds) {}

  Element at(Context& context, int64_t index) {
    const int64_t count = input_.cardinality(&context);
    std::unique_lock lock(mutex_);
    if (order_.empty()) {
      order_.resize(count);
      std::iota(order_.begin(), order_.end(), 0);
      Draws draws(seeds_);
      for (int64_t i = 0; i < count; ++i) std::swap(order_[i], order_[i + draws.word() % (count - i)]);
    }
    const int64_t moved = order_[index];
    lock.unlock();
    return input_.at(context, moved);
  }

 private:
  Source input_;
  Philox seeds_;
  std::mutex mutex_;
  std::vector<int64_t> order_;
};

Source shuffle(Arguments& a) {
  const Source input = a.input();
  // A cardinality as the size, even one that is not known, asks for the whole dataset.
  const int64_t capacity =
      a.index("buffer_size") == uncounted ? std::numeric_limits<int64_t>::max() : a.positive("buffer_size");
  const Generator seeds = SeedGenerator::of(a, a.has("count") || a.attrs().get_or("reshuffle_each_iteration", true));
  Source::Parts parts{.open = input.parts().is_in_memory ? opener<ShufflingIndices>(input, capacity, seeds)
                                                         : opener<Shuffling>(input, capacity, seeds),
                      .count = count_from(input),
                      .at = [order = std::make_shared<Permutation>(input, seeds->origin())](
                                Context& context, int64_t index) { return order->at(context, index); }};
  if (a.has("count")) {
    const int64_t count = a.index("count");
    if (count == 0 || count < endless) throw InvalidArgument("count must be positive, or -1 for ever, not {}", count);
    parts = repeated(parts, count).parts();
  }
  parts.transfer_shared = SeedGenerator::transferring(seeds);
  parts.refuses_global_shuffle = true;
  parts.is_prompt = input.parts().is_prompt;
  return parts;
}

class Drawing final : public Cursor {
 public:
  Drawing(Context& /*context*/, const Generator& seeds) : draws_(seeds->next()) {}

  bool next(Context& /*context*/, Element& element) override {
    element.push_back(scalar(int64_t{draws_.word()}));
    return true;
  }
  void transfer(Archive& archive) override { archive(draws_); }

 private:
  Draws draws_;
};

Source random_numbers(Arguments& a) {
  const Generator seeds = SeedGenerator::of(a, a.attrs().get_or("rerandomize_each_iteration", false));
  return {{.open = opener<Drawing>(seeds),
           .count = fixed_count(endless),
           .transfer_shared = SeedGenerator::transferring(seeds),
           .is_prompt = true}};
}

void make_seed_generator(Arguments& a) {
  const bool varies = !a.has("reshuffle") || a.flag("reshuffle");
  give_handle_and_deleter(a, std::make_shared<SeedGenerator>(given_seeds(a), varies));
}

}  // namespace
}  // namespace datasets

OpTable dataset_shuffle_ops() {
  using namespace datasets;
  OpTable table{data_op("AnonymousSeedGenerator", gives_scalars, make_seed_generator),
                data_op("AnonymousRandomSeedGenerator", gives_scalars, make_seed_generator),
                dummy_resource_op("DummySeedGenerator"), deleter_op("DeleteSeedGenerator"),
                deleter_op("DeleteRandomSeedGenerator")};
  add_dataset_ops(table,
                  {"ShuffleDataset", "ShuffleDatasetV2", "ShuffleDatasetV3", "ShuffleAndRepeatDataset",
                   "ShuffleAndRepeatDatasetV2"},
                  shuffle);
  add_dataset_ops(table, {"RandomDataset", "RandomDatasetV2", "ExperimentalRandomDataset"}, random_numbers);
  return table;
}

}  // namespace runnel
