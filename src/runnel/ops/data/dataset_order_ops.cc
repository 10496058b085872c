// Datasets that repeat, cut and join others.

#include <algorithm>
#include <cmath>
#include <deque>
#include <limits>

#include "runnel/ops/data/archive.h"
#include "runnel/ops/data/lineage.h"
#include "runnel/ops/data/stages.h"

namespace runnel {
namespace datasets {
namespace {

/// `Parts::at` for a dataset whose elements are at other indices of its input. It has none if the input has none.
decltype(Source::Parts::at) moved_index(const Source& input, std::function<int64_t(Context&, int64_t)> to_input) {
  if (!input.parts().at) return nullptr;
  return [input, to_input = std::move(to_input)](Context& context, int64_t index) {
    return input.at(context, to_input(context, index));
  };
}

int64_t count_or_endless(__int128 count) {
  return count > std::numeric_limits<int64_t>::max() ? endless : static_cast<int64_t>(count);
}

class Repeating final : public Cursor {
 public:
  Repeating(Context& context, const Source& input, int64_t count, AfterLastPass after)
      : input_(input, context), remaining_(count), after_(after) {}

  bool next(Context& context, Element& element) override {
    while (remaining_ != 0) {
      const bool was_fresh = std::exchange(is_fresh_, false);
      if (input_.next(context, element)) return true;
      if (remaining_ > 0) --remaining_;
      if (remaining_ == 0 && after_ == AfterLastPass::reopen) input_.restart(context);
      if (remaining_ == 0 || (was_fresh && (remaining_ < 0 || input_.source().cardinality() == 0))) break;
      input_.restart(context);
      is_fresh_ = true;
    }
    return false;
  }
  void transfer(Archive& archive) override { archive(input_, remaining_, is_fresh_); }

 private:
  Stream input_;
  int64_t remaining_;  // Passes, with this one.
  AfterLastPass after_;
  bool is_fresh_ = true;
};

Source repeat(Arguments& a) {
  const int64_t count = a.index("count");
  // By default TensorFlow drops a repeat of one pass, and makes one op of a shuffle and the repeat that follows it.
  const bool is_rewritten = count == 1 || a.dataset()->op->name().starts_with("ShuffleDataset");
  return repeated(a.input(), count, is_rewritten ? AfterLastPass::stop : AfterLastPass::reopen);
}

/// Skips some elements and then takes one, for as long as it has any left to take.
struct Stride {
  int64_t first_gap = 0;
  int64_t gap = 0;
  int64_t count = endless;
};

class Striding final : public Cursor {
 public:
  Striding(Context& context, const Source& input, Stride stride)
      : input_(input, context), gap_(stride.gap), to_skip_(stride.first_gap), to_take_(stride.count) {}

  bool next(Context& context, Element& element) override {
    if (to_take_ == 0 || !input_.skip(context, to_skip_)) return false;
    to_skip_ = gap_;
    if (!input_.next(context, element)) return false;
    if (to_take_ > 0) --to_take_;
    return true;
  }
  void transfer(Archive& archive) override { archive(input_, to_skip_, to_take_); }

 private:
  Stream input_;
  int64_t gap_;
  int64_t to_skip_;
  int64_t to_take_;
};

Source strided(const Source& input, Stride stride) {
  const auto count = [input, stride](Context* context) {
    const int64_t all = input.cardinality(context);
    if (all < 0) return all == endless && stride.count >= 0 ? stride.count : all;
    const int64_t reached = all <= stride.first_gap ? 0 : (all - stride.first_gap - 1) / (stride.gap + 1) + 1;
    return stride.count < 0 ? reached : std::min(reached, stride.count);
  };
  const auto to_input = [stride](Context&, int64_t index) { return stride.first_gap + index * (stride.gap + 1); };
  return {{.open = opener<Striding>(input, stride),
           .count = count,
           .at = moved_index(input, to_input),
           .is_in_memory = input.parts().is_in_memory}};
}

Source take(Arguments& a) { return strided(a.input(), {.count = std::max(a.index("count"), endless)}); }

Source skip(Arguments& a) {
  const int64_t count = a.index("count");
  if (count >= 0) return strided(a.input(), {.first_gap = count});
  Source::Parts nothing = source_of_elements({}).parts();
  nothing.count = count_from(a.input(), [](int64_t) { return 0; });
  nothing.is_in_memory = false;
  nothing.refuses_global_shuffle = true;
  return nothing;
}

Source shard(Arguments& a) {
  if (a.index("num_shards") != shard_hint) {
    return sharded(a.input(), a.positive("num_shards"), a.index("index"), a.attrs().get<bool>("require_non_empty"));
  }
  return {{[](Context&) -> CursorPtr {
    throw FailedPrecondition("a num_shards of -1 is a hint, which only auto-sharding with the policy HINT fills in");
  }}};
}

/// Fails if its input has an element for this shard but not for each, which is when TensorFlow notices.
class RequiringSome final : public Cursor {
 public:
  RequiringSome(Context& context, const Source& input, int64_t shards, int64_t index)
      : input_(input, context), shards_(shards), index_(index) {}

  bool next(Context& context, Element& element) override {
    if (!has_checked_) {
      while (std::ssize(first_) < shards_ && input_.next(context, element)) first_.push_back(std::move(element));
      has_checked_ = true;
      if (const int64_t count = std::ssize(first_); count > index_ && count < shards_) {
        first_.clear();
        throw InvalidArgument("the dataset has {} elements, too few to give one to each of {} shards", count, shards_);
      }
    }
    if (first_.empty()) return input_.next(context, element);
    element = std::move(first_.front());
    first_.pop_front();
    return true;
  }
  void transfer(Archive& archive) override { archive(input_, first_, has_checked_); }

 private:
  Stream input_;
  int64_t shards_;
  int64_t index_;
  std::deque<Element> first_;
  bool has_checked_ = false;
};

class Zipping final : public Cursor {
 public:
  Zipping(Context& context, const std::vector<Source>& inputs) {
    for (const Source& input : inputs) inputs_.emplace_back(input, context);
  }

  // Every input moves on even if one fails, so that they stay in step.
  bool next(Context& context, Element& element) override {
    std::exception_ptr error;
    for (Stream& input : inputs_) {
      try {
        if (!input.next(context, part_)) {
          if (!error) return false;
          break;
        }
        std::ranges::move(part_, std::back_inserter(element));
      } catch (const Error&) {
        if (!error) error = std::current_exception();
      }
    }
    if (error) std::rethrow_exception(error);
    return true;
  }
  void transfer(Archive& archive) override {
    for (Stream& input : inputs_) archive(input);
  }

 private:
  std::vector<Stream> inputs_;
  Element part_;
};

Source zip(Arguments& a) {
  const std::vector<Source> inputs = a.inputs("input_datasets");
  const auto count = [inputs](Context* context) {
    int64_t least = endless;
    for (const Source& input : inputs) {
      const int64_t own = input.cardinality(context);
      if (own == uncounted) return uncounted;
      if (own != endless && (least == endless || own < least)) least = own;
    }
    return least;
  };
  const auto at = [inputs](Context& context, int64_t index) {
    Element element;
    for (const Source& input : inputs) std::ranges::move(input.at(context, index), std::back_inserter(element));
    return element;
  };
  const auto is_in_memory = [](const Source& input) { return input.parts().is_in_memory; };
  return {{.open = opener<Zipping>(inputs),
           .count = count,
           .at = at,
           .is_in_memory = std::ranges::all_of(inputs, is_in_memory),
           .is_prompt = std::ranges::all_of(inputs, [](const Source& input) { return input.parts().is_prompt; })}};
}

class Concatenating final : public Cursor {
 public:
  Concatenating(Context& context, const Source& first, Source second)
      : current_(first, context), second_(std::move(second)) {}

  bool next(Context& context, Element& element) override {
    if (current_.next(context, element)) return true;
    if (is_on_second_) return false;
    start_second(context);
    return current_.next(context, element);
  }
  void transfer(Archive& archive) override {
    bool was_on_second = is_on_second_;
    archive(was_on_second);
    if (was_on_second && !is_on_second_) start_second(archive.context());
    archive(current_);
  }

 private:
  void start_second(Context& context) {
    current_ = Stream(second_, context);
    is_on_second_ = true;
  }

  Stream current_;
  Source second_;
  bool is_on_second_ = false;
};

void check_same_types(const Dataset& a, const Dataset& b) {
  if (!std::ranges::equal(a.specs, b.specs, {}, &TensorSpec::dtype, &TensorSpec::dtype)) {
    throw InvalidArgument("datasets that are joined must have components of the same types");
  }
}

Source concatenated(const Source& first, const Source& second) {
  const auto count = [first, second](Context* context) {
    const int64_t counts[] = {first.cardinality(context), second.cardinality(context)};
    if (counts[0] == endless || counts[1] == endless) return endless;
    return counts[0] < 0 || counts[1] < 0 ? uncounted : count_or_endless(__int128{counts[0]} + counts[1]);
  };
  const auto at = [first, second](Context& context, int64_t index) {
    const int64_t before = first.cardinality(&context);
    return index < before ? first.at(context, index) : second.at(context, index - before);
  };
  return {{opener<Concatenating>(first, second), count, at}};
}

Source concatenation(Arguments& a) {
  check_same_types(*a.dataset(), *a.dataset("another_dataset"));
  return concatenated(a.input(), a.input("another_dataset"));
}

/// Halving keeps the chain of cursors short.
Source all_concatenated(std::span<const Source> parts) {
  if (parts.size() == 1) return parts[0];
  return concatenated(all_concatenated(parts.first(parts.size() / 2)),
                      all_concatenated(parts.subspan(parts.size() / 2)));
}

/// The start of each input in turn, with lengths in proportion to the weights.
Source weighted_concatenation(Arguments& a) {
  std::vector<Source> inputs = a.inputs("input_datasets");
  std::vector<double> weights;
  for (const Tensor& weight : a.list("weights")) weights.push_back(weight.item<double>());
  if (weights.size() != inputs.size())
    throw InvalidArgument("{} datasets have {} weights", inputs.size(), weights.size());
  const double heaviest = std::ranges::max(weights);
  std::vector<double> shares;
  for (size_t i = 0; i < inputs.size(); ++i) {
    check_same_types(*dataset_in(a.list("input_datasets")[0]), *dataset_in(a.list("input_datasets")[i]));
    if (inputs[i].cardinality() < 0) throw InvalidArgument("input {} must have a known, finite length", i);
    if (!(weights[i] > 0 && std::isfinite(weights[i]))) throw InvalidArgument("weight {} is {}", i, weights[i]);
    shares.push_back(static_cast<double>(inputs[i].cardinality()) * weights[i] / heaviest);
  }
  // As in TensorFlow, the smallest share sets the scale.
  const auto smallest = std::ranges::min_element(shares) - shares.begin();
  for (size_t i = 0; i < inputs.size(); ++i) {
    const double length = std::floor(shares[smallest] * weights[i] / weights[smallest]);
    if (length > static_cast<double>(inputs[i].cardinality()) || length >= 0x1p63) {
      throw InvalidArgument("input {} needs {} elements, but has {}", i, length, inputs[i].cardinality());
    }
    inputs[i] = strided(inputs[i], {.count = static_cast<int64_t>(length)});
  }
  return all_concatenated(inputs);
}

class Counting final : public Cursor {
 public:
  Counting(Context& context, const Source& input, int64_t promised) : input_(input, context), promised_(promised) {}

  bool next(Context& context, Element& element) override {
    const bool goes_on = input_.next(context, element);
    if (goes_on) ++seen_;
    if (goes_on ? promised_ != endless && seen_ > promised_ : seen_ != promised_) {
      throw FailedPrecondition("the dataset was said to have {} elements, but it has {}{}",
                               promised_ == endless ? "endless" : std::to_string(promised_), goes_on ? "at least " : "",
                               seen_);
    }
    return goes_on;
  }
  void transfer(Archive& archive) override {
    archive(input_);
    archive.bounded(seen_, std::numeric_limits<int64_t>::max() / 2);
  }

 private:
  Stream input_;
  int64_t promised_;
  int64_t seen_ = 0;
};

Source assert_cardinality(Arguments& a) {
  const Source input = a.input();
  const int64_t count = a.index("cardinality");
  if (count < uncounted) throw InvalidArgument("{} is no cardinality", count);
  Source::Parts parts{opener<Counting>(input, count), fixed_count(count)};
  if (!input.parts().at) return parts;
  parts.at = [input, count](Context& context, int64_t index) {
    const int64_t real = input.cardinality(&context);
    if (real == uncounted) return input.parts().at(context, index);
    if (real != count) throw InvalidArgument("the dataset was said to have {} elements, but it has {}", count, real);
    return input.at(context, index);
  };
  return parts;
}

}  // namespace

Source repeated(const Source& input, int64_t count, AfterLastPass after) {
  const auto total = [input, count](Context* context) -> int64_t {
    const int64_t each = input.cardinality(context);
    if (count == 0 || each == 0) return 0;
    if (count < 0) return endless;
    return each < 0 ? each : count_or_endless(__int128{each} * count);
  };
  const auto to_input = [input](Context& context, int64_t index) { return index % input.cardinality(&context); };
  return {{.open = opener<Repeating>(input, count, after),
           .count = total,
           .at = moved_index(input, to_input),
           .refuses_global_shuffle = count <= 0,
           .is_prompt = input.parts().is_prompt}};
}

Source sharded(const Source& input, int64_t shards, int64_t index, bool requires_some) {
  if (index < 0 || index >= shards) throw InvalidArgument("index {} is not that of one of {} shards", index, shards);
  Source::Parts parts = unchanged(input).parts();
  if (requires_some) {
    parts.open = opener<RequiringSome>(input, shards, index);
    parts.is_in_memory = false;
  }
  return strided(parts, {.first_gap = index, .gap = shards - 1});
}

}  // namespace datasets

OpTable dataset_order_ops() {
  using namespace datasets;
  return {dataset_op("RepeatDataset", repeat),
          dataset_op("TakeDataset", take),
          dataset_op("SkipDataset", skip),
          dataset_op("ShardDataset", shard),
          dataset_op("ZipDataset", zip),
          dataset_op("ConcatenateDataset", concatenation),
          dataset_op("WeightedFlatMapDataset", weighted_concatenation),
          dataset_op("AssertCardinalityDataset", assert_cardinality)};
}

}  // namespace runnel
