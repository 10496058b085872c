// The samplers of candidate classes, for sampled softmax and its like. They differ only in their `ClassLaw`.

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <limits>
#include <mutex>
#include <numeric>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "runnel/base/file.h"
#include "runnel/base/text.h"
#include "runnel/graph/file_access.h"
#include "runnel/graph/op_spec.h"
#include "runnel/ops/random/alias_table.h"
#include "runnel/ops/random/random_stream.h"

namespace runnel {
namespace {

/// A distribution over classes.
class ClassLaw {
 public:
  virtual ~ClassLaw() = default;

  virtual int64_t sample(RandomNumbers& random) const = 0;
  virtual float chance(int64_t id) const = 0;
  /// The number of classes that `sample` can give.
  virtual int64_t support() const = 0;
  /// Hears of the true classes of a run.
  virtual void learn(std::span<const int64_t> /*ids*/) {}
};

class UniformLaw final : public ClassLaw {
 public:
  explicit UniformLaw(int64_t range) : range_(range) {}

  int64_t sample(RandomNumbers& random) const override { return static_cast<int64_t>(random.below64(range_)); }
  float chance(int64_t /*id*/) const override { return static_cast<float>(1 / static_cast<double>(range_)); }
  int64_t support() const override { return range_; }

 private:
  int64_t range_;
};

/// The logarithm of one more than the class is uniform.
class LogUniformLaw final : public ClassLaw {
 public:
  explicit LogUniformLaw(int64_t range) : range_(range), log_range_(std::log1p(static_cast<double>(range))) {}

  int64_t sample(RandomNumbers& random) const override {
    const auto rank = static_cast<uint64_t>(std::exp(random.uniform_double() * log_range_));
    return static_cast<int64_t>((rank - 1) % range_);  // Rounding could take it just out of range.
  }
  float chance(int64_t id) const override {
    return static_cast<float>(std::log1p(1 / (static_cast<double>(id) + 1)) / log_range_);
  }
  int64_t support() const override { return range_; }

 private:
  int64_t range_;
  double log_range_;
};

/// A class weighs one more than the times that it has been a true one. A Fenwick tree sums those times.
class LearnedLaw final : public ClassLaw {
 public:
  explicit LearnedLaw(int64_t range) : total_(range) {
    constexpr int64_t largest_range = 1 << 30;
    if (range > largest_range) throw InvalidArgument("range_max must be at most {}, not {}", largest_range, range);
    tree_.resize(range + 1);
  }

  int64_t sample(RandomNumbers& random) const override {
    uint32_t rest = random.below(total_);
    size_t id = 0;
    for (uint32_t width = std::bit_floor(tree_.size()); width > 0; width /= 2) {
      if (id + width >= tree_.size() || rest < tree_[id + width] + width) continue;
      id += width;
      rest -= tree_[id] + width;
    }
    return static_cast<int64_t>(id);
  }
  float chance(int64_t id) const override {
    return static_cast<float>(1 + times_below(id + 1) - times_below(id)) / static_cast<float>(total_);
  }
  int64_t support() const override { return std::ssize(tree_) - 1; }

  void learn(std::span<const int64_t> ids) override {
    for (const int64_t id : ids) {
      if (total_ == std::numeric_limits<int32_t>::max()) return;  // Where TensorFlow stops learning.
      for (int64_t node = id + 1; node < std::ssize(tree_); node += node & -node) ++tree_[node];
      ++total_;
    }
  }

 private:
  uint32_t times_below(int64_t id) const {
    uint32_t times = 0;
    for (int64_t node = id; node > 0; node &= node - 1) times += tree_[node];
    return times;
  }

  std::vector<uint32_t> tree_;
  uint32_t total_;
};

/// Given weights.
class FixedLaw final : public ClassLaw {
 public:
  explicit FixedLaw(std::vector<float> weights)
      : weights_(std::move(weights)),
        total_(std::accumulate(weights_.begin(), weights_.end(), 0.0F)),
        table_(weights_, "unigram weights") {}

  int64_t sample(RandomNumbers& random) const override { return table_.sample(random); }
  float chance(int64_t id) const override { return weights_[id] / total_; }
  int64_t support() const override { return std::ssize(weights_) - std::ranges::count(weights_, 0.0F); }

 private:
  std::vector<float> weights_;
  float total_;
  AliasTable table_;
};

/// The last of the comma-separated fields of each line that is not empty.
std::vector<float> read_weights(const std::string& path, Resources& resources) {
  PathGuard(resources).check_read(path);
  const std::string text = read_file(path);
  std::vector<float> weights;
  for (std::string_view line : split_text(text, '\n')) {
    if (line.ends_with('\r')) line.remove_suffix(1);
    if (line.empty()) continue;
    std::string_view field = line.substr(line.rfind(',') + 1);
    field.remove_prefix(std::min(field.find_first_not_of(" \t+"), field.size()));
    field = field.substr(0, field.find_last_not_of(" \t") + 1);
    const auto [end, problem] = std::from_chars(field.begin(), field.end(), weights.emplace_back());
    if (problem != std::errc() || end != field.end()) {
      throw InvalidArgument("each line of '{}' must end with a weight, but one is '{}'", path, line);
    }
  }
  return weights;
}

std::unique_ptr<ClassLaw> fixed_law(const Attrs& attrs, Resources& resources) {
  const auto& path = attrs.get<std::string>("vocab_file");
  std::vector<float> given = attrs.get<std::vector<float>>("unigrams");
  if (path.empty() == given.empty()) throw InvalidArgument("exactly one of vocab_file and unigrams must be given");
  if (!path.empty()) given = read_weights(path, resources);
  const int64_t shard = attrs.get<int64_t>("shard");
  const int64_t shards = attrs.get<int64_t>("num_shards");
  const int64_t reserved = std::max<int64_t>(attrs.get<int64_t>("num_reserved_ids"), 0);
  const float distortion = attrs.get<float>("distortion");
  if (shard >= shards) throw InvalidArgument("shard {} must be below num_shards {}", shard, shards);
  // The reserved ids come first and weigh nothing. A shard has every `shards`th id.
  const int64_t reserved_here = reserved > shard ? (reserved - shard - 1) / shards + 1 : 0;
  std::vector<float> weights;
  for (size_t i = 0; i < given.size(); ++i) {
    if (std::cmp_equal((reserved + i) % shards, shard)) weights.push_back(std::pow(given[i], distortion));
  }
  const int64_t range = attrs.get<int64_t>("range_max");
  if (range - reserved_here != std::ssize(weights) || range > std::numeric_limits<int32_t>::max()) {
    throw InvalidArgument("range_max {} must be the sum of the shard's {} reserved ids and {} weights, and fit 31 bits",
                          range, reserved_here, weights.size());
  }
  weights.insert(weights.begin(), reserved_here, 0);
  return std::make_unique<FixedLaw>(std::move(weights));
}

template <class Law>
std::unique_ptr<ClassLaw> law_of_range(const Attrs& attrs, Resources& /*resources*/) {
  return std::make_unique<Law>(attrs.get<int64_t>("range_max"));
}

using MakeLaw = std::unique_ptr<ClassLaw> (*)(const Attrs&, Resources&);

/// The state of one node.
class CandidateSampler {
 public:
  CandidateSampler(const Attrs& attrs, std::unique_ptr<ClassLaw> law)
      : law_(std::move(law)), is_unique_(attrs.get<bool>("unique")), next_(NodeSeeds(attrs).start()) {
    if (const int64_t wanted = attrs.get<int64_t>("num_sampled"); is_unique_ && wanted > law_->support()) {
      throw InvalidArgument("cannot draw {} different candidates from {} classes", wanted, law_->support());
    }
  }

  void run(KernelContext& c) {
    constexpr uint64_t blocks_per_candidate = 512;
    const std::span<const int64_t> true_ids = c.input(0).values<int64_t>();
    const std::span<int64_t> candidates = c.output(0).values<int64_t>();
    const std::lock_guard lock(mutex_);
    RandomNumbers random(std::exchange(next_, next_.skipped(blocks_per_candidate * candidates.size())));
    const int64_t tries = draw(random, candidates);
    // With repeats dropped, a class is expected as often as it is likely to come up at all.
    const auto expected_count = [&](int64_t id) {
      const float chance = law_->chance(id);
      const auto count = static_cast<float>(tries);
      return tries == std::ssize(candidates) ? chance * count : -std::expm1(count * std::log1p(-chance));
    };
    std::ranges::transform(true_ids, c.output(1).values<float>().begin(), expected_count);
    std::ranges::transform(candidates, c.output(2).values<float>().begin(), expected_count);
    law_->learn(true_ids);
  }

 private:
  /// Gives the number of tries that it took.
  int64_t draw(RandomNumbers& random, std::span<int64_t> candidates) const {
    constexpr int64_t most_repeats = 1 << 28;  // Seconds of work. Weights may be too small ever to come up.
    std::unordered_set<int64_t> seen(is_unique_ ? candidates.size() : 0);
    int64_t repeats = 0;
    for (int64_t& candidate : candidates) {
      candidate = law_->sample(random);
      for (; is_unique_ && !seen.insert(candidate).second; candidate = law_->sample(random)) {
        if (++repeats < most_repeats) continue;
        throw InvalidArgument(
            "{} tries found only {} different candidates. Lower num_sampled from {}, or unset unique.", repeats,
            seen.size(), candidates.size());
      }
    }
    return std::ssize(candidates) + repeats;
  }

  std::mutex mutex_;
  std::unique_ptr<ClassLaw> law_;
  bool is_unique_;
  Philox next_;
};

Shape true_classes_shape(const ShapeContext& c) {
  const Shape shape = c.with_rank(0, 2, "true_classes");
  const int64_t columns = c.attr<int64_t>("num_true");
  if (columns < 0 || !shape.compatible_with({unknown, columns})) {
    throw InvalidArgument("true_classes must have num_true = {} columns, but its shape is {}", columns, shape);
  }
  return {shape[0], columns};
}

void sampler_rule(ShapeContext& c) {
  c.set_output(0, {c.attr<int64_t>("num_sampled")});
  c.set_output(1, true_classes_shape(c));
  c.set_output(2, c.output(0));
}

void check_true_classes(const KernelContext& c, int64_t range) {
  for (const int64_t id : c.input(0).values<int64_t>()) {
    if (id < 0 || id >= range) throw InvalidArgument("true class {} is out of the sampler's range [0, {})", id, range);
  }
}

OpSpec sampler_op(std::string_view name, MakeLaw make_law) {
  const auto kernel = [make_law](const Attrs& attrs) -> Kernel {
    return [make_law, attrs, range = attrs.get<int64_t>("range_max")](KernelContext& c) {
      check_true_classes(c, range);
      const auto make = [&] { return std::make_shared<CandidateSampler>(attrs, make_law(attrs, c.resources())); };
      c.state<CandidateSampler>(make)->run(c);
    };
  };
  return {.name = name, .shape = sampler_rule, .kernel = kernel, .gradient = no_gradient};
}

void all_candidates_kernel(KernelContext& c) {
  const std::span<int64_t> candidates = c.output(0).values<int64_t>();
  check_true_classes(c, std::ssize(candidates));
  std::iota(candidates.begin(), candidates.end(), 0);
  for (const int counts : {1, 2}) std::ranges::fill(c.output(counts).values<float>(), 1);
}

void accidental_hits_rule(ShapeContext& c) {
  true_classes_shape(c);
  c.with_rank(1, 1, "sampled_candidates");
  for (int i = 0; i < c.output_count(); ++i) c.set_output(i, {unknown});
}

void accidental_hits_kernel(KernelContext& c) {
  const std::span<const int64_t> true_ids = c.input(0).values<int64_t>();
  const std::span<const int64_t> candidates = c.input(1).values<int64_t>();
  std::unordered_map<int64_t, int64_t> last_place(candidates.size());
  for (int64_t i = 0; i < std::ssize(candidates); ++i) last_place[candidates[i]] = i;
  std::vector<int64_t> rows;
  std::vector<int64_t> places;
  for (int64_t i = 0; i < std::ssize(true_ids); ++i) {
    if (const auto hit = last_place.find(true_ids[i]); hit != last_place.end()) {
      rows.push_back(i / c.input(0).shape()[1]);
      places.push_back(hit->second);
    }
  }
  const Shape shape{std::ssize(rows)};
  c.set_output(0, Tensor::from_indices(DType::int32, rows, shape));
  c.set_output(1, Tensor::from_indices(DType::int64, places, shape));
  std::ranges::fill(c.allocate_output(2, shape).values<float>(), std::numeric_limits<float>::lowest());
}

}  // namespace

OpTable candidate_ops() {
  return {
      sampler_op("UniformCandidateSampler", law_of_range<UniformLaw>),
      sampler_op("LogUniformCandidateSampler", law_of_range<LogUniformLaw>),
      sampler_op("LearnedUnigramCandidateSampler", law_of_range<LearnedLaw>),
      sampler_op("ThreadUnsafeUnigramCandidateSampler", law_of_range<LearnedLaw>),
      sampler_op("FixedUnigramCandidateSampler", fixed_law),
      {.name = "AllCandidateSampler",
       .shape = sampler_rule,
       .kernel = plain_kernel(all_candidates_kernel),
       .gradient = no_gradient},
      {.name = "ComputeAccidentalHits",
       .shape = accidental_hits_rule,
       .kernel = plain_kernel(accidental_hits_kernel),
       .gradient = no_gradient},
  };
}

}  // namespace runnel
