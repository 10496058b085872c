// Word embeddings by skip-gram with negative sampling (Mikolov and others, 2013).

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <mutex>
#include <unordered_map>

#include "runnel/base/file.h"
#include "runnel/compute/dense/rows.h"
#include "runnel/graph/file_access.h"
#include "runnel/graph/op_spec.h"
#include "runnel/ops/array/picking.h"
#include "runnel/ops/random/alias_table.h"
#include "runnel/ops/variables/variable_update.h"

namespace runnel {
namespace {

constexpr int64_t largest_int32 = std::numeric_limits<int32_t>::max();

template <class Visit>
void for_each_word(std::string_view text, const Visit& visit) {
  const auto is_space = [](char letter) { return letter == ' ' || (letter >= '\t' && letter <= '\r'); };
  for (auto end = text.begin();;) {
    const auto start = std::find_if_not(end, text.end(), is_space);
    if (start == text.end()) return;
    end = std::find_if(start, text.end(), is_space);
    visit(std::string_view(start, end));
  }
}

/// A text as numbers. The commonest word is 1, and 0 stands for all that are too rare.
struct Corpus {
  Corpus(std::string_view text, int64_t min_count) {
    // Words of equal counts are left in the order that this table and this sort give, since TensorFlow's are.
    std::unordered_map<std::string_view, int32_t> first_numbers;
    std::vector<int32_t> times;
    for_each_word(text, [&](std::string_view word) {
      if (std::ssize(ids) == largest_int32) throw InvalidArgument("the text has over {} words", largest_int32);
      const auto [entry, is_new] = first_numbers.try_emplace(word, times.size());
      if (is_new) times.push_back(0);
      ++times[entry->second];
      ids.push_back(entry->second);
    });
    using Word = std::pair<std::string_view, int32_t>;
    std::vector<Word> common(first_numbers.begin(), first_numbers.end());
    std::erase_if(common, [&](const Word& word) { return times[word.second] < min_count; });
    std::sort(common.begin(), common.end(),
              [&](const Word& a, const Word& b) { return times[a.second] > times[b.second]; });

    words = Tensor(DType::string, {std::ssize(common) + 1});
    words.values<std::string>()[0] = "UNK";
    std::vector<int32_t> ranks(times.size());
    int32_t rank = 0;
    for (const auto& [word, number] : common) {
      ranks[number] = ++rank;
      words.values<std::string>()[rank] = word;
    }
    counts = zeros<int32_t>(words.shape());
    for (size_t number = 0; number < times.size(); ++number) counts.values<int32_t>()[ranks[number]] += times[number];
    for (int32_t& id : ids) id = ranks[id];
  }

  std::vector<int32_t> ids;
  Tensor words;
  Tensor counts;
};

/// The chance of keeping each word where it occurs, which falls once its share of the text is well above `subsample`.
/// It is empty if all are kept.
std::vector<float> chances_to_keep(const Corpus& corpus, float subsample) {
  std::vector<float> chances;
  if (!(subsample > 0)) return chances;
  const float threshold = subsample * static_cast<float>(corpus.ids.size());
  double kept = 0;
  for (const int32_t whole_count : corpus.counts.values<int32_t>()) {
    const auto count = static_cast<float>(whole_count);
    chances.push_back((std::sqrt(count / threshold) + 1) * threshold / count);
    kept += count * std::min(1.0F, chances.back());
  }
  constexpr double least_share = 1e-5;  // With less, a batch would take minutes.
  if (kept < least_share * static_cast<double>(corpus.ids.size())) {
    throw InvalidArgument("a subsample of {} would drop nearly every word. Raise it, or give 0 to keep all.",
                          subsample);
  }
  return chances;
}

/// Reads a corpus round and round, and pairs each word with those in a window of random width about it.
class PairSource {
 public:
  PairSource(const Attrs& attrs, std::string_view text)
      : corpus_(text, attrs.get<int64_t>("min_count")), window_(attrs.get<int64_t>("window_size")) {
    if (corpus_.ids.empty() || std::ssize(corpus_.ids) / 10 < window_) {
      throw InvalidArgument("'{}' has {} words, too few for a window_size of {}: it needs ten times that",
                            attrs.get<std::string>("filename"), corpus_.ids.size(), window_);
    }
    chances_ = chances_to_keep(corpus_, attrs.get<float>("subsample"));
    make_pairs();
  }

  void run(KernelContext& c) {
    const std::span<int32_t> examples = c.output(5).values<int32_t>();
    const std::span<int32_t> labels = c.output(6).values<int32_t>();
    const std::scoped_lock lock(mutex_);
    for (size_t i = 0; i < examples.size(); ++i) {
      std::tie(examples[i], labels[i]) = pairs_[next_pair_++];
      if (next_pair_ == pairs_.size()) make_pairs();
    }
    c.set_output(0, corpus_.words);
    c.set_output(1, corpus_.counts);
    c.set_output(2, scalar<int64_t>(std::ssize(corpus_.ids)));
    c.set_output(3, scalar(static_cast<int32_t>(epoch_)));
    c.set_output(4, scalar(words_done_));
  }

 private:
  // TensorFlow's sizes. No window crosses the end of a sentence, and the counts run ahead with the pairs.
  static constexpr int64_t sentence_length = 1000;
  static constexpr size_t pairs_ahead = 3000;

  int32_t next_kept_word() {
    while (true) {
      if (position_ == corpus_.ids.size()) {
        position_ = 0;
        ++epoch_;
      }
      const int32_t id = corpus_.ids[position_++];
      if (chances_.empty() || !(random_.uniform_float() > chances_[id])) return id;
    }
  }

  void move_window() {
    ++words_done_;
    if (++center_ >= sentence_length) {
      for (int32_t& id : sentence_) id = next_kept_word();
      center_ = 0;
    }
    const int64_t reach = 1 + int64_t{random_.below(window_)};
    neighbor_ = std::max<int64_t>(0, center_ - reach);
    window_end_ = std::min(sentence_length, center_ + reach + 1);
  }

  void make_pairs() {
    for (size_t made = 0; made < pairs_.size(); ++neighbor_) {
      if (neighbor_ >= window_end_) move_window();
      if (neighbor_ != center_) pairs_[made++] = {sentence_[center_], sentence_[neighbor_]};
    }
    next_pair_ = 0;
  }

  Corpus corpus_;
  int64_t window_;
  std::vector<float> chances_;
  std::mutex mutex_;
  RandomNumbers random_{Philox()};  // The op takes no seed, and TensorFlow's always reads this stream.
  size_t position_ = 0;
  int64_t epoch_ = 0;
  int64_t words_done_ = 0;
  std::array<int32_t, sentence_length> sentence_{};
  int64_t center_ = sentence_length;
  int64_t neighbor_ = 0;
  int64_t window_end_ = 0;
  std::array<std::pair<int32_t, int32_t>, pairs_ahead> pairs_;
  size_t next_pair_ = 0;
};

int64_t count_attribute(const Attrs& attrs, std::string_view name) {
  const int64_t count = attrs.get<int64_t>(name);
  if (count < 0 || count > largest_int32) {
    throw InvalidArgument("{} must be from 0 to {}, but it is {}", name, largest_int32, count);
  }
  return count;
}

void skipgram_rule(ShapeContext& c) {
  count_attribute(c.attrs(), "window_size");
  for (const int output : {0, 1}) c.set_output(output, {unknown});
  for (const int output : {2, 3, 4}) c.set_output(output, {});
  for (const int output : {5, 6}) c.set_output(output, {count_attribute(c.attrs(), "batch_size")});
}

Kernel skipgram_kernel(const Attrs& attrs) {
  return [attrs](KernelContext& c) {
    const auto open = [&] {
      const auto& path = attrs.get<std::string>("filename");
      PathGuard(c.resources()).check_read(path);
      return std::make_shared<PairSource>(attrs, read_file(path));
    };
    c.state<PairSource>(open)->run(c);
  };
}

void check_embeddings(const TensorSpec& inner, const TensorSpec& outer, int64_t words) {
  for (const DType held : {inner.dtype, outer.dtype}) check_variable_type(held, DType::float32);
  const Shape wanted{words, unknown};
  if (!inner.shape.compatible_with(outer.shape) || !merge(inner.shape, outer.shape).compatible_with(wanted)) {
    throw InvalidArgument(
        "w_in {} and w_out {} must have one shape, with a row for each of the {} words of vocab_count", inner.shape,
        outer.shape, words);
  }
}

void train_rule(ShapeContext& c) {
  check_embeddings(c.variable(0), c.variable(1), std::ssize(c.attr<std::vector<int64_t>>("vocab_count")));
  if (!c.with_rank(2, 1, "examples").compatible_with(c.with_rank(3, 1, "labels"))) {
    throw InvalidArgument("examples {} and labels {} must have the same length", c.shape(2), c.shape(3));
  }
  c.with_rank(4, 0, "lr");
}

/// Words are drawn by their counts to the power of 3/4, as in the paper.
AliasTable noise_words(const std::vector<int64_t>& counts) {
  std::vector<float> weights(counts.size());
  std::ranges::transform(counts, weights.begin(),
                         [](int64_t count) { return std::pow(static_cast<float>(count), 0.75F); });
  return {weights, "counts of vocab_count"};
}

/// A step of logistic regression on a word's vector, against one context after another.
class WordStep {
 public:
  WordStep(int64_t width, float rate) : change_(width), rate_(rate) {}

  /// The context changes at once, and the word only in `finish`.
  void learn(const float* word, float* context, bool is_true) {
    float score = 0;
    dense::dot_rows<float>({context, 1, width()}, word, &score);
    const float sign = is_true ? 1 : -1;
    const float step = sign * rate_ / (1 + std::exp(sign * score));
    dense::subtract_multiple(change_.data(), -step, context, width());
    dense::subtract_multiple(context, -step, word, width());
  }

  void finish(float* word) {
    dense::subtract_multiple(word, -1.0F, change_.data(), width());
    std::ranges::fill(change_, 0.0F);
  }

 private:
  int64_t width() const { return std::ssize(change_); }

  std::vector<float> change_;
  float rate_;
};

class NegativeSampling {
 public:
  explicit NegativeSampling(const Attrs& attrs)
      : words_(std::ssize(attrs.get<std::vector<int64_t>>("vocab_count"))),
        negatives_(count_attribute(attrs, "num_negative_samples")),
        noise_(noise_words(attrs.get<std::vector<int64_t>>("vocab_count"))) {}

  void operator()(KernelContext& c) const {
    const Dims examples = c.input(2).as_indices();
    const Dims labels = c.input(3).as_indices();
    check_rows(examples, words_);
    check_rows(labels, words_);
    // A draw takes two words, or seldom a few more, so a block for each is plenty.
    RandomNumbers random(NodeSeeds().reserve(c, examples.size() * negatives_));

    VariableLock lock(std::array{&c.variable(0), &c.variable(1)});
    Tensor& inner = lock.writable(c.variable(0));
    Tensor& outer = lock.writable(c.variable(1));
    check_embeddings({inner.dtype(), inner.shape()}, {outer.dtype(), outer.shape()}, words_);
    const dense::Matrix<float> words{inner.values<float>().data(), words_, inner.shape()[1]};
    const dense::Matrix<float> contexts{outer.values<float>().data(), words_, words.columns};
    WordStep step(words.columns, c.input(4).item<float>());
    for (size_t i = 0; i < examples.size(); ++i) {
      float* word = words[examples[i]];
      step.learn(word, contexts[labels[i]], true);
      for (int64_t drawn = 0; drawn < negatives_; ++drawn) {
        if (const int64_t other = noise_.sample(random); other != labels[i]) step.learn(word, contexts[other], false);
      }
      step.finish(word);
    }
  }

 private:
  int64_t words_;
  int64_t negatives_;
  AliasTable noise_;
};

}  // namespace

OpTable word2vec_ops() {
  return {
      {.name = "Skipgram", .shape = skipgram_rule, .kernel = skipgram_kernel, .gradient = no_gradient},
      {.name = "NegTrain",
       .shape = train_rule,
       .kernel = [](const Attrs& attrs) -> Kernel { return NegativeSampling(attrs); },
       .gradient = no_gradient},
  };
}

}  // namespace runnel
