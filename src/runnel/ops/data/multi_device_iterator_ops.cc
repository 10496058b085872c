// An iterator that deals its elements out to several consumers in turn.

#include <algorithm>
#include <deque>
#include <optional>

#include "runnel/ops/containers/named_object.h"
#include "runnel/ops/data/iterator.h"

namespace runnel {
namespace datasets {
namespace {

/// One pass over a dataset. Whoever wants an element deals those before it to the other shards, and waits if one of
/// them has no room.
class Dealer {
 public:
  Dealer(Resources& resources, const DatasetPtr& dataset, size_t shards, int64_t capacity)
      : iterator_(dataset->specs), capacity_(capacity), hands_(shards) {
    iterator_.start(resources, dataset);
  }

  /// Nothing if it has to wait for another shard. Throws `OutOfRange` at the end.
  std::optional<Element> next(Resources& resources, size_t shard) {
    std::unique_lock lock(mutex_);
    while (hands_[shard].empty()) {
      if (has_ended_) throw OutOfRange("End of sequence");
      if (dealer_ == std::this_thread::get_id()) throw FailedPrecondition("a dataset uses its own iterator");
      if (dealer_ != std::thread::id() || std::ssize(hands_[turn_]) >= capacity_) {
        has_waiters_ = true;
        return std::nullopt;
      }
      deal(resources, lock);
    }
    Outcome outcome = std::move(hands_[shard].front());
    hands_[shard].pop_front();
    wake_waiters(resources);
    if (outcome.error) std::rethrow_exception(outcome.error);
    return std::move(outcome.element);
  }

 private:
  struct Outcome {
    Element element;
    std::exception_ptr error;
  };

  void deal(Resources& resources, std::unique_lock<std::mutex>& lock) {
    dealer_ = std::this_thread::get_id();
    lock.unlock();
    Outcome outcome;
    bool goes_on = true;
    bool is_own_error = true;  // Of the run that deals, and not of the element.
    try {
      goes_on = iterator_.next(outcome.element);
    } catch (const Error& error) {
      outcome.error = std::current_exception();
      is_own_error = error.code() == Code::cancelled || error.code() == Code::deadline_exceeded;
    } catch (...) {
      outcome.error = std::current_exception();
    }
    lock.lock();
    dealer_ = {};
    wake_waiters(resources);
    if (outcome.error && is_own_error) std::rethrow_exception(outcome.error);
    has_ended_ = !goes_on;
    if (has_ended_) return;
    hands_[turn_].push_back(std::move(outcome));
    turn_ = (turn_ + 1) % hands_.size();
  }

  void wake_waiters(Resources& resources) {
    if (std::exchange(has_waiters_, false)) resources.notify();
  }

  Iterator iterator_;
  const int64_t capacity_;
  std::mutex mutex_;
  std::vector<std::deque<Outcome>> hands_;
  size_t turn_ = 0;
  std::thread::id dealer_;
  bool has_ended_ = false;
  bool has_waiters_ = false;
};

class MultiDeviceIterator final : public Object {
 public:
  explicit MultiDeviceIterator(const Arguments& a)
      : specs_(a.specs), shards_(std::ssize(a.attrs().get<std::vector<std::string>>("devices"))) {}

  std::string kind() const override { return "multi-device iterator"; }
  const std::vector<TensorSpec>& specs() const { return specs_; }
  int64_t shards() const { return shards_; }

  /// Ends the pass, and begins `dealer`'s unless that is null. Returns the new pass's number.
  int64_t replace(Resources& resources, std::shared_ptr<Dealer> dealer) {
    std::unique_lock lock(mutex_);
    dealer_.swap(dealer);
    const int64_t incarnation = ++incarnation_;
    lock.unlock();
    resources.notify();
    return incarnation;
  }
  std::shared_ptr<Dealer> dealer(int64_t incarnation) const {
    const std::scoped_lock lock(mutex_);
    if (!dealer_) throw FailedPrecondition("the iterator has no dataset. Run its MultiDeviceIteratorInit first.");
    if (incarnation != incarnation_) {
      throw InvalidArgument("incarnation_id is {}, but the iterator's last start gave {}", incarnation, incarnation_);
    }
    return dealer_;
  }

 private:
  const std::vector<TensorSpec> specs_;
  const int64_t shards_;
  mutable std::mutex mutex_;
  std::shared_ptr<Dealer> dealer_;
  int64_t incarnation_ = 0;
};

MultiDeviceIterator& iterator_of(const Arguments& a) {
  return object_of<MultiDeviceIterator>(a.tensor("multi_device_iterator"));
}

void make_anonymous(Arguments& a) { give_handle_and_deleter(a, std::make_shared<MultiDeviceIterator>(a)); }

void make_named(Arguments& a) {
  const auto check = [&](const Object& found) {
    check_fits(static_cast<const MultiDeviceIterator&>(found).specs(), a.specs);
  };
  ObjectName("multi-device iterator", a.attrs(), /*handle_is_ref=*/false)
      .give_handle(a.kernel(), [&] { return std::make_shared<MultiDeviceIterator>(a); }, check);
}

void start(Arguments& a) {
  MultiDeviceIterator& iterator = iterator_of(a);
  const DatasetPtr dataset = a.dataset("dataset");
  check_fits(dataset->specs, iterator.specs());
  Resources& resources = a.kernel().resources();
  const int64_t capacity = std::max<int64_t>(a.index("max_buffer_size"), 1);
  auto dealer = std::make_shared<Dealer>(resources, dataset, iterator.shards(), capacity);
  a.kernel().set_output(0, scalar(iterator.replace(resources, std::move(dealer))));
}

void stop(Arguments& a) { iterator_of(a).replace(a.kernel().resources(), nullptr); }

void get_next(Arguments& a) {
  const MultiDeviceIterator& iterator = iterator_of(a);
  const int64_t shard = a.index("shard_num");
  if (shard < 0 || shard >= iterator.shards()) {
    throw InvalidArgument("shard_num {} is not that of one of {} devices", shard, iterator.shards());
  }
  std::optional<Element> element = iterator.dealer(a.index("incarnation_id"))->next(a.kernel().resources(), shard);
  if (!element) return a.kernel().suspend();
  give_element(a, std::move(*element));
}

}  // namespace
}  // namespace datasets

OpTable multi_device_iterator_ops() {
  using namespace datasets;
  OpSpec get_next_op = data_op("MultiDeviceIteratorGetNextFromShard", gives_element, get_next);
  get_next_op.traits.blocks = true;
  return {std::move(get_next_op),
          data_op("AnonymousMultiDeviceIterator", gives_scalars, make_anonymous),
          data_op("AnonymousMultiDeviceIteratorV3", gives_scalars, make_anonymous),
          data_op("MultiDeviceIterator", gives_scalars, make_named),
          data_op("MultiDeviceIteratorInit", gives_scalars, start),
          data_op("DeleteMultiDeviceIterator", gives_scalars, stop),
          data_op("MultiDeviceIteratorToStringHandle", gives_scalars, to_string_handle<MultiDeviceIterator>),
          data_op("MultiDeviceIteratorFromStringHandle", gives_scalars, from_string_handle<MultiDeviceIterator>)};
}

}  // namespace runnel
