// Datasets that treat each element on its own.

#include "runnel/base/log.h"
#include "runnel/base/time_limit.h"
#include "runnel/ops/data/archive.h"
#include "runnel/ops/data/stages.h"

namespace runnel {
namespace datasets {
namespace {

constexpr int64_t max_parallelism = 256;

class Transforming final : public Cursor {
 public:
  Transforming(Context& context, const Source& input, const TransformMaker& make)
      : input_(input, context), transform_(make(context)) {}

  bool next(Context& context, Element& element) override {
    while (input_.next(context, element)) {
      if (const Verdict verdict = transform_(context, element); verdict != Verdict::drop) {
        return verdict == Verdict::keep;
      }
    }
    return false;
  }
  void transfer(Archive& archive) override { archive(input_); }

 private:
  Stream input_;
  Transform transform_;
};

int64_t parallel_calls(const Arguments& a) {
  return a.has("num_parallel_calls") ? a.positive_or_automatic("num_parallel_calls") : 0;
}

Source map(Arguments& a) { return mapped(a, parallel_calls(a)); }

TransformMaker testing(Callable predicate, Verdict otherwise) {
  return [predicate = std::move(predicate), otherwise](Context& opening) -> Transform {
    return [f = BoundFunction(opening, predicate), otherwise](Context& context, Element& element) {
      return f.holds_for(context, element) ? Verdict::keep : otherwise;
    };
  };
}

Source filter(Arguments& a) {
  return {
      {transforming(a.input(), testing(a.function("predicate"), Verdict::drop), parallel_calls(a), a.has_effects())}};
}

Source take_while(Arguments& a) { return {{transforming(a.input(), testing(a.function("predicate"), Verdict::end))}}; }

Verdict test_last_component(Context& /*context*/, Element& element) {
  if (element.size() < 2) throw InvalidArgument("an element needs a component besides the last, which is its test");
  const bool holds = element.back().item<bool>();
  element.pop_back();
  return holds ? Verdict::keep : Verdict::drop;
}

Source filter_by_last_component(Arguments& a) {
  return {{transforming(a.input(), [](Context&) -> Transform { return test_last_component; })}};
}

class IgnoringErrors final : public Cursor {
 public:
  IgnoringErrors(Context& context, const Source& input, bool logs) : input_(input, context), logs_(logs) {}

  bool next(Context& context, Element& element) override {
    while (true) {
      try {
        return input_.next(context, element);
      } catch (const Error& error) {
        context.caller.check_still_wanted();
        const std::string text = fmt::format("an element was skipped: {}", error.what());
        if (logs_ && !log_text(LogLevel::warning, text)) fmt::print(stderr, "{}\n", text);
      }
    }
  }
  void transfer(Archive& archive) override { archive(input_); }

 private:
  Stream input_;
  bool logs_;
};

Source ignore_errors(Arguments& a) { return {{opener<IgnoringErrors>(a.input(), a.attrs().get<bool>("log_warning"))}}; }

Source sleep(Arguments& a) {
  const int64_t microseconds = a.index("sleep_microseconds");
  if (microseconds < 0) throw InvalidArgument("sleep_microseconds must not be negative, but it is {}", microseconds);
  const Transform pause = [microseconds](Context& context, Element&) {
    const auto length = std::min<std::chrono::microseconds>(std::chrono::microseconds(microseconds), longest_wait);
    const auto until = std::chrono::steady_clock::now() + length;
    while (std::chrono::steady_clock::now() < until) context.wait(context.runner->resources.epoch(), until);
    return Verdict::keep;
  };
  return {{transforming(a.input(), [pause](Context&) { return pause; }), count_from(a.input())}};
}

Source prefetch(Arguments& a) {
  const int64_t size = a.index("buffer_size");
  if (size < automatic) throw InvalidArgument("buffer_size must be at least 0, or -1 to leave it open, not {}", size);
  return prefetched(a.input(), size, a.has_effects());
}

}  // namespace

Verdict apply_map(const BoundFunction& f, bool keeps_length, Context& context, Element& element) {
  try {
    f.apply(context, element);
    return Verdict::keep;
  } catch (const OutOfRange& error) {
    if (keeps_length) throw InvalidArgument("the function of a map ran out of range: {}", error.message());
    return Verdict::end;
  }
}

std::function<CursorPtr(Context&)> transforming(Source input, TransformMaker make, int64_t parallelism,
                                                bool has_effects) {
  if (parallelism == 0) return opener<Transforming>(std::move(input), std::move(make));
  return [input = std::move(input), make = std::move(make), parallelism, has_effects](Context& context) -> CursorPtr {
    const int64_t calls =
        parallelism == automatic ? context.runner->pool.threads() : std::min(parallelism, max_parallelism);
    // Twice as many, so that one slow element does not leave the other threads idle.
    const int64_t capacity = has_effects && parallelism != automatic ? calls : 2 * calls;
    return std::make_unique<Lookahead>(context, input, make(context), LookaheadOptions{calls, capacity, has_effects});
  };
}

Source mapped(const Arguments& a, int64_t parallelism) {
  const Source input = a.input();
  const Callable callable = a.function("f");
  const bool keeps_length = a.attrs().get<bool>("preserve_cardinality");
  const TransformMaker make = [callable, keeps_length](Context& opening) -> Transform {
    return [f = BoundFunction(opening, callable), keeps_length](Context& context, Element& element) {
      return apply_map(f, keeps_length, context, element);
    };
  };
  return {{.open = transforming(input, make, parallelism, a.has_effects()),
           .count = keeps_length ? count_from(input) : nullptr,
           .at = [input, callable](
                     Context& context,
                     int64_t index) { return BoundFunction(context, callable)(context, input.at(context, index)); },
           .is_prompt = input.parts().is_prompt}};
}

Source prefetched(const Source& input, int64_t capacity, bool has_effects) {
  constexpr int64_t automatic_capacity = 2;
  Source::Parts parts = unchanged(input).parts();
  if (capacity == 0) return parts;
  parts.is_in_memory = false;
  parts.open = opener<Lookahead>(
      input, Transform(),
      LookaheadOptions{.capacity = capacity == automatic ? automatic_capacity : capacity, .has_effects = has_effects});
  return parts;
}

}  // namespace datasets

OpTable dataset_map_ops() {
  using namespace datasets;
  OpTable table;
  add_dataset_ops(table, {"MapDataset", "ExperimentalMapDataset", "ParallelMapDataset", "ParallelMapDatasetV2"}, map);
  add_dataset_ops(table, {"FilterDataset", "ParallelFilterDataset"}, filter);
  add_dataset_ops(table, {"FilterByLastComponentDataset"}, filter_by_last_component);
  add_dataset_ops(table, {"TakeWhileDataset", "ExperimentalTakeWhileDataset"}, take_while);
  add_dataset_ops(table, {"IgnoreErrorsDataset", "ExperimentalIgnoreErrorsDataset"}, ignore_errors);
  add_dataset_ops(table, {"SleepDataset", "ExperimentalSleepDataset"}, datasets::sleep);
  add_dataset_ops(table, {"PrefetchDataset"}, prefetch);
  return table;
}

}  // namespace runnel
