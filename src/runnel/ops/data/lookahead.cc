#include "runnel/ops/data/lookahead.h"

#include <algorithm>
#include <chrono>

#include "runnel/ops/data/archive.h"

namespace runnel::datasets {
namespace {

using Clock = std::chrono::steady_clock;

// Waking a thread takes about 50 us.
constexpr std::chrono::nanoseconds chunk_time = std::chrono::microseconds(400);
constexpr int64_t max_chunk_size = 1024;
constexpr int64_t max_chunk_bytes = 512 << 10;

int64_t bytes_in(const Element& element) {
  size_t bytes = 1;
  for (const Tensor& tensor : element) {
    bytes += tensor.byte_size();
    if (tensor.dtype() != DType::string) continue;
    for (const std::string& text : tensor.values<std::string>()) bytes += text.size();
  }
  return static_cast<int64_t>(bytes);
}

/// The exception that is being handled, as an `Error`.
std::exception_ptr current_error() try { rethrow_with_context(""); } catch (...) {
  return std::current_exception();
}

}  // namespace

Lookahead::Lookahead(Context& context, const Source& input, Transform transform, LookaheadOptions options)
    : input_(input, context), transform_(std::move(transform)), options_(std::move(options)), background_(context) {
  background_.caller = {.is_closed = context.caller.is_closed, .is_abandoned = &is_abandoned_, .works_alone = true};
  const bool consumer_works = !options_.has_effects && options_.parallelism > 1;
  max_helpers_ = context.runner->pool.threads() == 1 ? 0 : options_.parallelism - (consumer_works ? 1 : 0);
}

Lookahead::~Lookahead() {
  Lock lock(mutex_);
  is_abandoned_ = true;
  is_paused_ = true;
  // There are no helpers once the session is gone.
  if (helpers_ == 0) return;
  Resources& resources = background_.runner->resources;
  resources.notify();
  while (helpers_ > 0) {
    const uint64_t epoch = resources.epoch();
    has_waiter_ = true;
    lock.unlock();
    resources.wait(epoch, std::nullopt);
    lock.lock();
  }
}

void Lookahead::start() {
  const Lock lock(mutex_);
  is_paused_ = false;
  summon_helper();
}

bool Lookahead::next(Context& context, Element& element) {
  while (true) {
    while (position_ == current_.size()) take_chunk(context);
    Slot& slot = current_[position_++];
    if (slot.error) std::rethrow_exception(std::exchange(slot.error, nullptr));
    if (slot.verdict == Verdict::drop) continue;
    element.swap(slot.element);
    return slot.verdict == Verdict::keep;
  }
}

void Lookahead::take_chunk(Context& context) {
  Lock lock(mutex_);
  is_paused_ = false;
  if (!current_.empty()) used_slots_.push_back(std::exchange(current_, {}));
  position_ = 0;
  while (chunks_.empty() || !chunks_.front().is_done) {
    context.caller.check_still_wanted();
    // A time-out in the midst of a chunk would lose elements, so such a consumer leaves the work to others.
    if (context.caller.deadline) summon_helper();
    const bool should_work = context.caller.deadline ? helpers_ == 0 : chunks_.empty() || !options_.has_effects;
    if (!should_work || !can_start_chunk()) {
      if (chunks_.empty() && is_exhausted_) return current_.push_back({.verdict = Verdict::end});
      wait(context, lock);
      continue;
    }
    Context own = context;
    own.caller.works_alone |= max_helpers_ > 0;
    do_chunk(own, lock);
  }
  current_ = std::move(chunks_.front().slots);
  chunks_.pop_front();
  held_ -= std::ssize(current_);
  summon_helper();
}

bool Lookahead::can_start_chunk() const {
  // Each thread has one chunk to work on, and one that waits to be taken.
  const int64_t room = chunk_size_ > 1 ? 2 * options_.parallelism * chunk_size_ : 0;
  return !is_paused_ && !is_reading_ && !is_exhausted_ && working_ < options_.parallelism &&
         held_ < std::max(options_.capacity, room);
}

void Lookahead::do_chunk(Context& context, Lock& lock) {
  const int64_t size = chunk_size_;
  std::vector<Slot> slots;
  if (!used_slots_.empty()) {
    slots = std::move(used_slots_.back());
    used_slots_.pop_back();
  }
  slots.resize(size);
  Chunk& chunk = chunks_.emplace_back();
  held_ += size;
  ++working_;
  is_reading_ = true;
  lock.unlock();

  const Clock::time_point start = Clock::now();
  const bool goes_on = read(context, slots);
  int64_t bytes = bytes_in(slots[0].element);
  lock.lock();
  is_reading_ = false;
  is_exhausted_ |= !goes_on;
  held_ -= size - std::ssize(slots);
  if (transform_) {
    summon_helper();
    if (!options_.has_effects) wake_waiter();
    lock.unlock();
    transform(context, slots);
    bytes = std::max(bytes, bytes_in(slots[0].element));
    lock.lock();
  }
  if (!options_.has_effects && max_helpers_ > 0) {
    const int64_t by_time = chunk_time * std::ssize(slots) / (Clock::now() - start + std::chrono::nanoseconds(1));
    chunk_size_ = std::max<int64_t>(1, std::min({by_time, max_chunk_bytes / bytes, 4 * size, max_chunk_size}));
  }
  chunk = {std::move(slots), /*is_done=*/true};
  --working_;
  wake_waiter();
}

/// Stops after the end or an error. Returns false at the end.
bool Lookahead::read(Context& context, std::vector<Slot>& slots) {
  for (size_t i = 0; i < slots.size(); ++i) {
    Slot& slot = slots[i];
    slot.verdict = Verdict::keep;
    try {
      if (input_.next(context, slot.element)) continue;
      slot.verdict = Verdict::end;
    } catch (...) {
      slot.element.clear();
      slot.error = current_error();
    }
    slots.resize(i + 1);
  }
  return slots.back().verdict != Verdict::end;
}

void Lookahead::transform(Context& context, std::vector<Slot>& slots) const {
  for (Slot& slot : slots) {
    if (slot.error || slot.verdict == Verdict::end) return;
    try {
      slot.verdict = transform_(context, slot.element);
    } catch (...) {
      slot.error = current_error();
    }
    if (slot.error || slot.verdict != Verdict::keep) slot.element.clear();
  }
}

void Lookahead::summon_helper() {
  if (helpers_ >= max_helpers_ || !can_start_chunk()) return;
  std::atomic<int64_t>* const spare = options_.spare_helpers.get();
  if ((!spare || spare->fetch_sub(1) > 0) && background_.runner->crew.try_start([this] { help(); })) {
    ++helpers_;
  } else if (spare) {
    ++*spare;
  }
}

void Lookahead::help() {
  Lock lock(mutex_);
  try {
    while (can_start_chunk() && !*background_.caller.is_closed) do_chunk(background_, lock);
  } catch (
      const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): no chunk was begun, and the consumer will find out.
  }
  --helpers_;
  if (options_.spare_helpers) ++*options_.spare_helpers;
  wake_waiter();
}

void Lookahead::wait(const Context& context, Lock& lock) {
  const uint64_t epoch = context.runner->resources.epoch();
  has_waiter_ = true;
  lock.unlock();
  context.wait(epoch);
  lock.lock();
}

void Lookahead::wake_waiter() {
  if (std::exchange(has_waiter_, false)) background_.runner->resources.notify();
}

void Lookahead::Slot::transfer(Archive& archive) {
  auto number = static_cast<int64_t>(verdict);
  archive.bounded(number, static_cast<int64_t>(Verdict::end));
  verdict = static_cast<Verdict>(number);
  archive(element, error);
}

/// It stays paused until the consumer wants more, so that what is saved after this is of the same moment.
void Lookahead::transfer(Archive& archive) {
  Lock lock(mutex_);
  is_paused_ = true;
  while (working_ > 0) wait(archive.context(), lock);
  current_.erase(current_.begin(), current_.begin() + static_cast<ptrdiff_t>(std::exchange(position_, 0)));
  std::vector<Slot> waiting = current_;
  for (const Chunk& chunk : chunks_) waiting.insert(waiting.end(), chunk.slots.begin(), chunk.slots.end());
  archive(input_, waiting);
  if (archive.is_restoring()) current_ = std::move(waiting);
}

}  // namespace runnel::datasets
