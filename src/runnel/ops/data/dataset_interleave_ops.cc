// Datasets that make a dataset of each element, and give the elements of those.

#include <algorithm>
#include <deque>

#include "runnel/ops/data/archive.h"
#include "runnel/ops/data/stages.h"

namespace runnel {
namespace datasets {
namespace {

// Each holds a buffer, and perhaps an open file.
constexpr int64_t max_opened_early = 256;

struct Interleave {
  Callable f;
  int64_t cycle_length = 1;
  int64_t block_length = 1;
  /// How many threads read the open datasets ahead. With 0 none is read or opened before it is needed.
  int64_t parallelism = 0;
  int64_t buffer = automatic;
  /// How many datasets are opened before the cycle has room for them.
  int64_t opened_early = 0;
  bool has_effects = false;
};

/// The dataset that an element made, and the place in it. If that failed, it gives the error and then ends.
struct Subsequence {
  Element arguments;  // To make it again, once it has been saved.
  std::exception_ptr error;
  DatasetPtr dataset;
  std::optional<Stream> stream;
};

class Interleaving final : public Cursor {
 public:
  Interleaving(Context& context, const Source& input, const Interleave& plan)
      : input_(input, context), f_(context, plan.f), plan_(plan) {
    const int64_t threads = context.runner->pool.threads();
    if (plan_.cycle_length == automatic) plan_.cycle_length = threads;
    if (plan_.parallelism == automatic) plan_.parallelism = threads;
    if (plan_.opened_early == automatic) plan_.opened_early = plan_.has_effects ? 0 : plan_.parallelism;
    ahead_ = {.capacity = plan_.buffer == automatic ? plan_.block_length : plan_.buffer,
              .has_effects = plan_.has_effects,
              .spare_helpers = std::make_shared<std::atomic<int64_t>>(plan_.parallelism)};
  }

  bool next(Context& context, Element& element) override {
    while (open_count_ > 0 || !upcoming_.empty() || !input_.has_ended()) {
      if (place_ == std::ssize(cycle_)) cycle_.emplace_back();
      std::unique_ptr<Subsequence>& current = cycle_[place_];
      if (!current) current = take_upcoming(context);
      if (current && current->stream->next(context, element)) {
        if (++taken_ >= plan_.block_length) move_on();
        return true;
      }
      if (current) --open_count_;
      current.reset();
      move_on();
    }
    return false;
  }

  void transfer(Archive& archive) override {
    archive(input_, plan_.cycle_length);
    cycle_.resize(archive.length(cycle_.size()));
    upcoming_.resize(archive.length(upcoming_.size()));
    archive.bounded(place_, std::ssize(cycle_));
    archive.bounded(taken_, plan_.block_length);
    for (auto& subsequence : cycle_) transfer(archive, subsequence, /*may_be_null=*/true);
    for (auto& subsequence : upcoming_) transfer(archive, subsequence, /*may_be_null=*/false);
    open_count_ = std::ssize(cycle_) - std::ranges::count(cycle_, nullptr, &std::unique_ptr<Subsequence>::get);
  }

 private:
  void move_on() {
    taken_ = 0;
    const bool can_grow = !upcoming_.empty() || !input_.has_ended();
    if (++place_ >= (can_grow ? plan_.cycle_length : std::ssize(cycle_))) place_ = 0;
  }

  /// Null at the end of the input.
  std::unique_ptr<Subsequence> take_upcoming(Context& context) {
    const int64_t free_places = std::min(plan_.cycle_length - open_count_, max_opened_early);
    const int64_t wanted = plan_.parallelism == 0 ? 1 : free_places + std::min(plan_.opened_early, max_opened_early);
    while ((upcoming_.empty() || std::ssize(upcoming_) < wanted) && !input_.has_ended()) open_one(context);
    if (upcoming_.empty()) return nullptr;
    std::unique_ptr<Subsequence> first = std::move(upcoming_.front());
    upcoming_.pop_front();
    if (first->error) std::rethrow_exception(first->error);
    ++open_count_;
    return first;
  }

  void open_one(Context& context) {
    auto subsequence = std::make_unique<Subsequence>();
    try {
      if (!input_.next(context, subsequence->arguments)) return;
      open(context, *subsequence, /*starts=*/true);
    } catch (const Error&) {
      context.caller.check_still_wanted();
      subsequence->arguments.clear();
      subsequence->error = std::current_exception();
    }
    upcoming_.push_back(std::move(subsequence));
  }

  void open(Context& context, Subsequence& subsequence, bool starts) const {
    subsequence.dataset = dataset_from(context, f_, subsequence.arguments);
    const Source source = subsequence.dataset->source;
    const auto read_ahead = [source, options = ahead_, starts](Context& opening) -> CursorPtr {
      auto cursor = std::make_unique<Lookahead>(opening, source, nullptr, options);
      if (starts) cursor->start();
      return cursor;
    };
    subsequence.stream.emplace(plan_.parallelism == 0 ? source : Source({read_ahead}), context);
  }

  void transfer(Archive& archive, std::unique_ptr<Subsequence>& subsequence, bool may_be_null) const {
    bool is_there = subsequence || !may_be_null;
    if (may_be_null) archive(is_there);
    if (!is_there) return;
    if (!subsequence) subsequence = std::make_unique<Subsequence>();
    archive(subsequence->arguments);
    if (!may_be_null) archive(subsequence->error);
    if (subsequence->error) return;
    if (archive.is_restoring()) open(archive.context(), *subsequence, /*starts=*/false);
    subsequence->dataset->transfer(archive, *subsequence->stream);
  }

  Stream input_;
  BoundFunction f_;
  Interleave plan_;
  LookaheadOptions ahead_;
  std::vector<std::unique_ptr<Subsequence>> cycle_;
  std::deque<std::unique_ptr<Subsequence>> upcoming_;
  int64_t open_count_ = 0;
  int64_t place_ = 0;
  int64_t taken_ = 0;  // Of the block.
};

/// All the datasets that a flat map makes, for counting and for random access. They are made on first need.
class Pieces {
 public:
  Pieces(Source input, Callable f) : input_(std::move(input)), f_(std::move(f)) {}

  int64_t count(Context& context) {
    const std::scoped_lock lock(mutex_);
    if (!count_) count_ = gather(context);
    return *count_;
  }
  Element at(Context& context, int64_t index) {
    if (index >= count(context)) throw OutOfRange("index {} is past the elements that are known", index);
    const auto piece = std::ranges::upper_bound(starts_, index) - starts_.begin() - 1;
    return pieces_[piece].at(context, index - starts_[piece]);
  }

 private:
  int64_t gather(Context& context) {
    if (input_.cardinality(&context) < 0) return uncounted;
    pieces_.clear();
    starts_.clear();
    const BoundFunction f(context, f_);
    Stream stream(input_, context);
    int64_t total = 0;
    for (Element element; stream.next(context, element);) {
      const int64_t count = pieces_.emplace_back(dataset_from(context, f, element)->source).cardinality(&context);
      starts_.push_back(total);
      if (count < 0) return count;
      if (__builtin_add_overflow(total, count, &total)) return endless;
    }
    return total;
  }

  Source input_;
  Callable f_;
  std::mutex mutex_;
  std::optional<int64_t> count_;
  std::vector<Source> pieces_;
  std::vector<int64_t> starts_;
};

Source flat_map(Arguments& a) {
  const Interleave plan{.f = a.function("f")};
  const auto pieces = std::make_shared<Pieces>(a.input(), plan.f);
  return {{.open = opener<Interleaving>(a.input(), plan),
           .count = [pieces](Context* context) { return context ? pieces->count(*context) : uncounted; },
           .at = [pieces](Context& context, int64_t index) { return pieces->at(context, index); }}};
}

// A sloppy op may give its elements in any order, so it gives them in the usual one.
Source interleave(Arguments& a) {
  Interleave plan{.f = a.function("f"),
                  .cycle_length = a.positive_or_automatic("cycle_length"),
                  .block_length = a.positive("block_length"),
                  .opened_early = automatic,
                  .has_effects = a.has_effects()};
  if (a.has("buffer_output_elements")) {
    plan.parallelism = plan.cycle_length;
    plan.buffer = a.positive_or_automatic("buffer_output_elements");
    if (a.index("prefetch_input_elements") != 0) a.positive_or_automatic("prefetch_input_elements");
    plan.opened_early = a.index("prefetch_input_elements");
  }
  if (a.has("num_parallel_calls")) {
    plan.parallelism = a.positive_or_automatic("num_parallel_calls");
    if (plan.cycle_length != automatic && plan.parallelism > plan.cycle_length) {
      throw InvalidArgument("num_parallel_calls {} is more than cycle_length {}", plan.parallelism, plan.cycle_length);
    }
  }
  // Only TensorFlow's later parallel versions count an endless input as giving endless elements.
  return {{opener<Interleaving>(a.input(), plan), a.has("num_parallel_calls") ? endless_if(a.input()) : nullptr}};
}

}  // namespace

DatasetPtr dataset_from(Context& context, const BoundFunction& f, Element arguments) {
  return dataset_in(f.scalar_result(context, std::move(arguments), DType::variant, "function that makes a dataset"));
}

}  // namespace datasets

OpTable dataset_interleave_ops() {
  using namespace datasets;
  OpTable table{dataset_op("FlatMapDataset", flat_map)};
  add_dataset_ops(table,
                  {"InterleaveDataset", "ParallelInterleaveDataset", "ExperimentalParallelInterleaveDataset",
                   "LegacyParallelInterleaveDatasetV2", "ParallelInterleaveDatasetV2", "ParallelInterleaveDatasetV3",
                   "ParallelInterleaveDatasetV4"},
                  interleave);
  return table;
}

}  // namespace runnel
