#include "runnel/ops/data/seeds.h"

#include "runnel/ops/data/archive.h"

namespace runnel::datasets {

Philox given_seeds(const Arguments& a) {
  if (!a.has("seed")) return unpredictable_stream();
  const Philox seeds{static_cast<uint64_t>(a.index("seed")), static_cast<uint64_t>(a.index("seed2"))};
  return seeds.key == 0 && seeds.stream == 0 ? unpredictable_stream() : seeds;
}

void Draws::transfer(Archive& archive) {
  archive(seeds_.key, seeds_.stream, seeds_.position, drawn_);
  if (!archive.is_restoring()) return;
  constexpr size_t words_per_block = std::tuple_size_v<Philox::Block>;
  numbers_ = RandomNumbers(seeds_.skipped(drawn_ / words_per_block));
  for (size_t i = 0; i < drawn_ % words_per_block; ++i) numbers_.word();
}

std::shared_ptr<SeedGenerator> SeedGenerator::of(const Arguments& a, bool varies) {
  if (a.has("seed_generator")) {
    const std::shared_ptr<Object>& named = a.tensor("seed_generator").item<Resource>().object;
    if (auto generator = std::dynamic_pointer_cast<SeedGenerator>(named)) return generator;
  }
  return a.shared_state<SeedGenerator>([&] { return std::make_shared<SeedGenerator>(given_seeds(a), varies); });
}

Philox SeedGenerator::origin() {
  const std::scoped_lock lock(mutex_);
  return seeds_;
}

Philox SeedGenerator::next() {
  const std::scoped_lock lock(mutex_);
  if (!varies_) return seeds_;
  const uint64_t first = draws_.word();
  return {first, draws_.word()};
}

std::function<void(Archive&)> SeedGenerator::transferring(std::shared_ptr<SeedGenerator> generator) {
  return [generator = std::move(generator)](Archive& archive) {
    const std::scoped_lock lock(generator->mutex_);
    Philox& seeds = generator->seeds_;
    archive(seeds.key, seeds.stream, seeds.position, generator->draws_);
  };
}

}  // namespace runnel::datasets
