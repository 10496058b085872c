#include "runnel/ops/data/iterator.h"

#include "runnel/ops/data/archive.h"
#include "runnel/ops/data/assertions.h"

namespace runnel::datasets {
namespace {

// Raise it when a cursor's `transfer` changes, and go on reading the earlier ones.
constexpr int64_t state_version = 1;

constexpr const char* handle_kind = "string handle";

struct WeakHandle final : Object {
  std::string kind() const override { return handle_kind; }

  std::mutex mutex;
  std::weak_ptr<Object> resource;
};

}  // namespace

/// Unlike a mutex, it can be waited for with a deadline, and notices a pipeline that reads its own iterator.
class Iterator::Turn {
 public:
  explicit Turn(Iterator& iterator, const std::shared_ptr<FunctionRunner>& next_runner = nullptr)
      : iterator_(iterator) {
    std::unique_lock lock(iterator.mutex_);
    while (iterator.user_ != std::thread::id()) {
      if (iterator.user_ == std::this_thread::get_id()) throw FailedPrecondition("a dataset uses its own iterator");
      const Context waiting{.runner = iterator.runner_, .caller = iterator.runner_->current_caller()};
      waiting.caller.check_still_wanted();
      const uint64_t epoch = waiting.runner->resources.epoch();
      iterator.has_waiters_ = true;
      lock.unlock();
      waiting.wait(epoch);
      lock.lock();
    }
    if (next_runner) iterator.runner_ = next_runner;
    if (!iterator.runner_) throw_not_started();
    iterator.user_ = std::this_thread::get_id();
  }
  ~Turn() {
    const std::scoped_lock lock(iterator_.mutex_);
    iterator_.user_ = {};
    if (std::exchange(iterator_.has_waiters_, false)) iterator_.runner_->resources.notify();
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

  /// With its context set for this run.
  Pass& pass() const {
    if (!iterator_.pass_) throw_not_started();
    Context& context = iterator_.pass_->context;
    context.caller = context.runner->current_caller();
    context.caller.check_still_wanted();
    return *iterator_.pass_;
  }

 private:
  [[noreturn]] static void throw_not_started() {
    throw FailedPrecondition("the iterator has no dataset. Run its initializer, which is a MakeIterator, first.");
  }

  Iterator& iterator_;
};

void Iterator::start(Resources& resources, DatasetPtr dataset) {
  check_fits(dataset->specs, specs_);
  check_next_assertions(*dataset);
  Context context = Context::start(resources);
  const Turn turn(*this, context.runner);
  pass_.reset();
  Stream stream(dataset->source, context);
  pass_ = std::make_unique<Pass>(Pass{std::move(dataset), std::move(context), std::move(stream)});
}

bool Iterator::next(Element& element) {
  const Turn turn(*this);
  Pass& pass = turn.pass();
  return pass.stream.next(pass.context, element);
}

std::string Iterator::save(bool refuses_effects) {
  const Turn turn(*this);
  Pass& pass = turn.pass();
  if (refuses_effects && pass.dataset->has_effects) {
    throw FailedPrecondition("a function of the dataset has state of its own, which an iterator does not save");
  }
  Archive archive(pass.context);
  int64_t version = state_version;
  archive(version);
  pass.dataset->transfer(archive, pass.stream);
  return archive.take_bytes();
}

void Iterator::restore(std::string_view state) {
  const Turn turn(*this);
  turn.pass().stream.end();
  std::unique_ptr<Pass> pass = std::move(pass_);
  Archive archive(pass->context, state);
  int64_t version = 0;
  archive(version);
  if (version != state_version) throw DataLoss("the iterator's state is of version {}, which is unknown", version);
  pass->dataset->transfer(archive, pass->stream);
  archive.check_all_read();
  pass_ = std::move(pass);
}

void Iterator::stop() {
  if (const std::scoped_lock lock(mutex_); !runner_) return;
  const Turn turn(*this);
  pass_.reset();
}

std::string string_handle_of(Resources& resources, const std::shared_ptr<Object>& resource) {
  // An address is used again only once its resource is gone, so the names are as few as the resources.
  std::string name = fmt::format("{} {:x}", resource->kind(), std::hash<Object*>()(resource.get()));
  const auto handle = std::static_pointer_cast<WeakHandle>(
      resources.find_or_create(handle_kind, "", name, [] { return std::make_shared<WeakHandle>(); }));
  const std::scoped_lock lock(handle->mutex);
  handle->resource = resource;
  return name;
}

std::shared_ptr<Object> resource_of_string_handle(Resources& resources, const std::string& handle) {
  const auto missing = [&]() -> std::shared_ptr<Object> {
    throw NotFound("{:?} is not the string handle of an iterator of this session", handle);
  };
  const auto weak = std::static_pointer_cast<WeakHandle>(resources.find_or_create(handle_kind, "", handle, missing));
  const std::scoped_lock lock(weak->mutex);
  std::shared_ptr<Object> resource = weak->resource.lock();
  return resource ? resource : missing();
}

}  // namespace runnel::datasets
