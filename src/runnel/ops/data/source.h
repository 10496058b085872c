#pragma once

// What every dataset is made of. A `Source` is a sequence of elements, a `Cursor` is a place in one, and the ops build
// sources out of each other.

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "runnel/graph/function_runner.h"

namespace runnel::datasets {

class Archive;
class FunctionCache;
class Stacker;
class StatsSink;

/// One tensor for each component. None is borrowed.
using Element = std::vector<Tensor>;

/// Cardinalities that are no count. The values are TensorFlow's.
inline constexpr int64_t endless = -1;
inline constexpr int64_t uncounted = -2;
/// A parallelism or a buffer size that is left to Runnel.
inline constexpr int64_t automatic = -1;

/// What one thread needs to work on one iterator.
struct Context {
  /// For a new iterator, in the run that this thread is in.
  static Context start(Resources& resources);

  /// For loops within one element.
  ThreadPool& pool() const { return caller.works_alone ? ThreadPool::serial() : runner->pool; }
  /// Sleeps until `Resources::notify` is called after `epoch`, or `until` comes. It first throws as
  /// `Caller::check_still_wanted` does.
  void wait(uint64_t epoch, Resources::Deadline until = std::nullopt) const;

  std::shared_ptr<FunctionRunner> runner;
  std::shared_ptr<FunctionCache> functions;
  Caller caller;
  /// Null unless a later stage has set one.
  std::shared_ptr<StatsSink> stats;
};

/// One thread uses it at a time.
class Cursor {
 public:
  virtual ~Cursor() = default;
  /// Fills `element`, which comes in empty. Returns false at the end, and is then not called again. If it throws, the
  /// next call goes on after the element that failed.
  virtual bool next(Context& context, Element& element) = 0;
  /// Like `next`, but adds the element to a batch. A cursor that can make it there overrides this.
  virtual bool add_next(Context& context, Stacker& batch);
  /// Saves the place, or in a cursor that has just been opened restores it.
  virtual void transfer(Archive& archive) = 0;
};

using CursorPtr = std::unique_ptr<Cursor>;

/// A cheap handle that never changes. Any thread may use it.
class Source {
 public:
  struct Parts {
    std::function<CursorPtr(Context&)> open;
    /// The cardinality. Given a context, it may run functions to find it. Without this it is `uncounted`.
    std::function<int64_t(Context*)> count;
    /// The element at an index, which has been checked. Without this there is no random access.
    std::function<Element(Context&, int64_t)> at;
    /// Transfers what all its cursors share and change, such as a generator of seeds.
    std::function<void(Archive&)> transfer_shared;
    /// `at` costs no more than `next` would, needs no function and cannot fail.
    bool is_in_memory = false;
    /// It has `at`, but TensorFlow refuses to shuffle it globally.
    bool refuses_global_shuffle = false;
    /// `next` never searches for an element, as a filter does, so it soon returns.
    bool is_prompt = false;
  };

  Source(Parts parts);

  const Parts& parts() const;
  int64_t cardinality(Context* context = nullptr) const;
  /// Throws `OutOfRange` for a bad index, and `FailedPrecondition` or `Unimplemented` without random access.
  Element at(Context& context, int64_t index) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// A cursor that lets go of what it holds once it has ended, and then stays at the end.
class Stream {
 public:
  Stream(Source source, Context& context) : source_(std::move(source)) { restart(context); }

  const Source& source() const { return source_; }
  bool has_ended() const { return !cursor_; }
  bool next(Context& context, Element& element) {
    context.caller.check_still_wanted();
    element.clear();
    if (cursor_ && cursor_->next(context, element)) return true;
    end();
    return false;
  }
  bool add_next(Context& context, Stacker& batch) {
    context.caller.check_still_wanted();
    if (cursor_ && cursor_->add_next(context, batch)) return true;
    end();
    return false;
  }
  /// Drops up to `count` elements, counting it down as it goes. Returns false at the end.
  bool skip(Context& context, int64_t& count);
  void restart(Context& context);
  void end() { cursor_.reset(); }
  void transfer(Archive& archive);

 private:
  Source source_;
  CursorPtr cursor_;
};

/// `Parts::open` for a cursor that is made of the context and these arguments.
template <class SomeCursor, class... Args>
std::function<CursorPtr(Context&)> opener(Args... args) {
  return [... args = std::move(args)](Context& context) -> CursorPtr {
    return std::make_unique<SomeCursor>(context, args...);
  };
}

/// `Parts::count` for these cases.
std::function<int64_t(Context*)> fixed_count(int64_t count);
/// `change` is called only for an input that has a count.
std::function<int64_t(Context*)> count_from(Source input, std::function<int64_t(int64_t)> change = nullptr);
/// Endless if the input is, and otherwise uncounted.
std::function<int64_t(Context*)> endless_if(const Source& input);

/// `count` elements that are in memory, each of which `fill` makes from its index. It may be `endless`.
Source indexed(int64_t count, std::function<void(int64_t, Element&)> fill);
/// The elements of `input`, unchanged.
Source unchanged(const Source& input);

}  // namespace runnel::datasets
