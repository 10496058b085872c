#include "runnel/ops/data/source.h"

#include <atomic>

#include "runnel/ops/data/archive.h"
#include "runnel/ops/data/callable.h"
#include "runnel/ops/data/stacker.h"

namespace runnel::datasets {
namespace {

using Filler = std::shared_ptr<const std::function<void(int64_t, Element&)>>;

class Indexed final : public Cursor {
 public:
  Indexed(Context& /*context*/, int64_t count, Filler fill) : count_(count), fill_(std::move(fill)) {}

  bool next(Context& /*context*/, Element& element) override {
    if (index_ == count_) return false;
    (*fill_)(index_++, element);
    return true;
  }
  void transfer(Archive& archive) override { archive.bounded(index_, count_); }

 private:
  int64_t count_;
  Filler fill_;
  int64_t index_ = 0;
};

}  // namespace

bool Cursor::add_next(Context& context, Stacker& batch) {
  return batch.add_if([&](Element& element) { return next(context, element); });
}

Context Context::start(Resources& resources) {
  std::shared_ptr<FunctionRunner> runner = FunctionRunner::of(resources);
  const Caller caller = runner->current_caller();
  return {.runner = std::move(runner), .functions = std::make_shared<FunctionCache>(), .caller = caller};
}

void Context::wait(uint64_t epoch, Resources::Deadline until) const {
  caller.check_still_wanted();
  if (!until || (caller.deadline && *caller.deadline < *until)) until = caller.deadline;
  runner->resources.wait(epoch, until);
}

struct Source::State {
  static constexpr int64_t not_asked = -3;

  Parts parts;
  // Without and with a context. A source may feed another by many routes, so counting anew could take for ever.
  std::atomic<int64_t> counts[2] = {not_asked, not_asked};
};

Source::Source(Parts parts) : state_(std::make_shared<State>()) { state_->parts = std::move(parts); }

const Source::Parts& Source::parts() const { return state_->parts; }

int64_t Source::cardinality(Context* context) const {
  std::atomic<int64_t>& count = state_->counts[context ? 1 : 0];
  if (count == State::not_asked) count = parts().count ? parts().count(context) : uncounted;
  return count;
}

Element Source::at(Context& context, int64_t index) const {
  const int64_t count = cardinality(&context);
  if (count < 0) {
    throw FailedPrecondition("a dataset has random access only if it has a known, finite number of elements");
  }
  if (!parts().at) throw Unimplemented("the dataset, or one of its inputs, has no random access");
  if (index < 0 || index >= count) throw OutOfRange("index {} is not in a dataset of {} elements", index, count);
  return parts().at(context, index);
}

bool Stream::skip(Context& context, int64_t& count) {
  Element element;
  while (count > 0) {
    --count;
    if (!next(context, element)) return false;
  }
  return true;
}

void Stream::restart(Context& context) {
  end();
  cursor_ = source_.parts().open(context);
}

void Stream::transfer(Archive& archive) {
  bool goes_on = !has_ended();
  archive(goes_on);
  if (!goes_on) return end();
  if (has_ended()) restart(archive.context());
  cursor_->transfer(archive);
}

std::function<int64_t(Context*)> fixed_count(int64_t count) {
  return [count](Context*) { return count; };
}

std::function<int64_t(Context*)> count_from(Source input, std::function<int64_t(int64_t)> change) {
  return [input = std::move(input), change = std::move(change)](Context* context) {
    const int64_t count = input.cardinality(context);
    return count >= 0 && change ? change(count) : count;
  };
}

std::function<int64_t(Context*)> endless_if(const Source& input) {
  return count_from(input, [](int64_t) { return uncounted; });
}

Source indexed(int64_t count, std::function<void(int64_t, Element&)> fill) {
  const auto shared = std::make_shared<Filler::element_type>(std::move(fill));
  const auto at = [shared](Context&, int64_t index) {
    Element element;
    (*shared)(index, element);
    return element;
  };
  return {{.open = opener<Indexed>(count, shared),
           .count = fixed_count(count),
           .at = at,
           .is_in_memory = count >= 0,
           .is_prompt = true}};
}

Source unchanged(const Source& input) {
  Source::Parts parts{.open = [input](Context& context) { return input.parts().open(context); },
                      .count = count_from(input),
                      .is_in_memory = input.parts().is_in_memory,
                      .is_prompt = input.parts().is_prompt};
  if (input.parts().at) parts.at = [input](Context& context, int64_t index) { return input.at(context, index); };
  return parts;
}

}  // namespace runnel::datasets
