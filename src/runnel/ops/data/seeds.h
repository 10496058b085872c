#pragma once

// The random numbers of datasets, drawn as TensorFlow draws them.

#include <mutex>

#include "runnel/ops/data/dataset.h"
#include "runnel/ops/random/random_stream.h"

namespace runnel::datasets {

/// The stream of the op's `seed` and `seed2` inputs. It is unpredictable if both are 0, or if it has none.
Philox given_seeds(const Arguments& a);

/// Words of a stream, from a place that can be saved.
class Draws {
 public:
  explicit Draws(Philox seeds) : seeds_(seeds), numbers_(seeds) {}

  uint32_t word() {
    ++drawn_;
    return numbers_.word();
  }
  void transfer(Archive& archive);

 private:
  Philox seeds_;
  uint64_t drawn_ = 0;
  RandomNumbers numbers_;
};

/// Gives the seeds of each pass over a dataset. Any thread may use it.
class SeedGenerator final : public Object {
 public:
  /// The one that the op's `seed_generator` input names, or else a new one of its seeds.
  static std::shared_ptr<SeedGenerator> of(const Arguments& a, bool varies);

  /// Unless it `varies`, it gives `seeds` themselves each time.
  SeedGenerator(Philox seeds, bool varies) : seeds_(seeds), varies_(varies), draws_(seeds) {}

  std::string kind() const override { return "seed generator"; }
  Philox next();
  /// The seeds that it was made of.
  Philox origin();
  /// For `Source::Parts::transfer_shared`.
  static std::function<void(Archive&)> transferring(std::shared_ptr<SeedGenerator> generator);

 private:
  std::mutex mutex_;
  Philox seeds_;
  const bool varies_;
  Draws draws_;
};

}  // namespace runnel::datasets
