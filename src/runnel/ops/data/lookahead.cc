#include "runnel/ops/data/lookahead.h"

#include <algorithm>
#include <chrono>

#include "runnel/ops/data/archive.h"

namespace runnel::datasets {
namespace {

using Clock = std::chrono::steady_clock;

// Waking a thread takes about 50 us.
constexpr std::chrono::nanoseconds chunk_time = std::chrono::microseconds(400);
constexpr std::chrono::nanoseconds stuck_time = 20 * chunk_time;
constexpr int64_t max_chunk_size = 1024;
constexpr int64_t max_chunk_bytes = 1 << 20;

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
std::exception_ptr current_error() {
  try {
    rethrow_with_context("");
  } catch (...) {
    return std::current_exception();
  }
}

}  // namespace

Lookahead::Lookahead(Context& context, const Source& input, Transform transform, LookaheadOptions options)
    : input_(input, context),
      transform_(std::move(transform)),
      options_(std::move(options)),
      background_(context),
      foreground_(context) {
  background_.caller = {.is_closed = context.caller.is_closed, .is_abandoned = &is_abandoned_, .works_alone = true};
  max_helpers_ = context.runner->pool.threads() == 1 ? 0 : options_.parallelism - (consumer_works() ? 1 : 0);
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
    if (slot.awaits_transform) transform(beside_helpers(context), slot);
    if (slot.error) std::rethrow_exception(std::exchange(slot.error, nullptr));
    if (slot.verdict == Verdict::drop) continue;
    element.swap(slot.element);
    return slot.verdict == Verdict::keep;
  }
}

void Lookahead::take_chunk(Context& context) {
  Lock lock(mutex_);
  is_paused_ = false;
  has_deadline_ = context.caller.deadline.has_value();
  if (!current_.empty()) used_slots_.push_back(std::exchange(current_, {}));
  position_ = 0;
  while (chunks_.empty() || !chunks_.front().is_done) {
    context.caller.check_still_wanted();
    if (chunks_.empty() && is_exhausted_) return current_.push_back({.verdict = Verdict::end});
    if (must_do_next()) {
      do_chunk(beside_helpers(context), lock, consumer_reads_ahead() ? chunk_size_ : 1);
    } else if (options_.has_effects) {
      wait(context, lock);
    } else {
      const Clock::time_point until = Clock::now() + stuck_time;
      is_starved_ = true;
      wait(context, lock, until);
      is_starved_ = false;
      if (Clock::now() >= until && take_from_stuck_chunk()) return;
    }
  }
  current_ = std::move(chunks_.front().slots);
  chunks_.pop_front();
  held_ -= std::ssize(current_);
  summon_helper();
}

Context& Lookahead::beside_helpers(const Context& consumer) {
  foreground_.caller = consumer.caller;
  foreground_.caller.works_alone |= max_helpers_ > 0;
  return foreground_;
}

bool Lookahead::consumer_reads_ahead() const {
  return input_.source().parts().is_prompt && !options_.has_effects && !has_deadline_;
}

/// Whether the consumer would be idle unless it is given the chunk that has just been read, to transform it itself.
bool Lookahead::should_leave_to_consumer() const {
  return consumer_works() && !consumer_reads_ahead() && !has_deadline_ && (is_starved_ || chunks_.size() == 1) &&
         std::ranges::none_of(chunks_, &Chunk::is_left_to_consumer);
}

/// Whether the consumer is to do a chunk itself now.
bool Lookahead::must_do_next() {
  if (consumer_reads_ahead()) return can_start_chunk();
  // Cheap elements are faster in chunks, and a time-out in the midst of an element would lose it.
  const bool wants_help = chunk_size_ > 1 || has_deadline_;
  if (wants_help) summon_helper();
  return chunks_.empty() && (!wants_help || helpers_ == 0);
}

bool Lookahead::take_from_stuck_chunk() {
  if (!is_reading_ || chunks_.size() != 1) return false;
  const int64_t filled = filled_.load(std::memory_order_acquire);
  for (; taken_early_ < filled; --held_) current_.push_back(std::move(chunks_.front().slots[taken_early_++]));
  return !current_.empty();
}

bool Lookahead::can_start_chunk() const {
  // Each thread has one chunk to work on, and one that waits to be taken.
  const int64_t room = chunk_size_ > 1 ? 2 * options_.parallelism * chunk_size_ : 0;
  return !is_paused_ && !is_reading_ && !is_exhausted_ && working_ < options_.parallelism &&
         held_ < std::max(options_.capacity, room);
}

void Lookahead::do_chunk(Context& context, Lock& lock, int64_t size) {
  std::vector<Slot> spare;
  if (!used_slots_.empty()) {
    spare = std::move(used_slots_.back());
    used_slots_.pop_back();
  }
  spare.resize(size);
  chunks_.push_back({std::move(spare)});
  Chunk& chunk = chunks_.back();
  held_ += size;
  ++working_;
  is_reading_ = true;
  filled_ = taken_early_ = 0;
  lock.unlock();

  const Clock::time_point start = Clock::now();
  const Progress input = read(context, chunk.slots);
  int64_t bytes_each = input.bytes / input.slots;
  lock.lock();
  is_reading_ = false;
  chunk.slots.resize(input.slots);
  chunk.slots.erase(chunk.slots.begin(), chunk.slots.begin() + taken_early_);
  is_exhausted_ |= chunk.slots.back().verdict == Verdict::end;
  held_ -= size - input.slots;
  chunk.is_left_to_consumer = &context == &background_ && should_leave_to_consumer();
  if (transform_ && !chunk.is_left_to_consumer) {
    summon_helper();
    if (consumer_reads_ahead()) wake_waiter();
    lock.unlock();
    const Progress output = transform(context, chunk.slots);
    bytes_each = std::max(bytes_each, output.bytes / output.slots);
    lock.lock();
  }
  if (!options_.has_effects && max_helpers_ > 0 && !chunk.is_left_to_consumer) {
    const int64_t by_time = chunk_time * input.slots / (Clock::now() - start + std::chrono::nanoseconds(1));
    const int64_t by_bytes = max_chunk_bytes / 2 / bytes_each;  // Half, so that sizes may vary within the limit.
    chunk_size_ = std::max<int64_t>(1, std::min({by_time, by_bytes, 4 * chunk_size_, max_chunk_size}));
  }
  chunk.is_done = true;
  --working_;
  wake_waiter();
}

/// Fills one slot or more. It stops after the end or an error, and once the elements are too large.
Lookahead::Progress Lookahead::read(Context& context, std::vector<Slot>& slots) {
  Progress progress;
  for (Slot& slot : slots) {
    filled_.store(progress.slots++, std::memory_order_release);
    try {
      slot.verdict = input_.next(context, slot.element) ? Verdict::keep : Verdict::end;
    } catch (...) {
      slot = {.error = current_error()};
    }
    const bool is_element = !slot.error && slot.verdict == Verdict::keep;
    slot.awaits_transform = is_element && transform_;
    progress.bytes += bytes_in(slot.element);
    if (!is_element || progress.bytes > max_chunk_bytes) break;
  }
  return progress;
}

/// Once the results are too large, it leaves the rest for the consumer to transform one at a time.
Lookahead::Progress Lookahead::transform(Context& context, std::vector<Slot>& slots) const {
  Progress progress;
  for (Slot& slot : slots) {
    if (slot.awaits_transform) transform(context, slot);
    ++progress.slots;
    progress.bytes += bytes_in(slot.element);
    if (progress.bytes > max_chunk_bytes) break;
  }
  return progress;
}

void Lookahead::transform(Context& context, Slot& slot) const {
  slot.awaits_transform = false;
  try {
    if (transform_) slot.verdict = transform_(context, slot.element);
  } catch (...) {
    slot.error = current_error();
  }
  if (slot.error || slot.verdict != Verdict::keep) slot.element.clear();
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
    while (can_start_chunk() && !*background_.caller.is_closed) do_chunk(background_, lock, chunk_size_);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
    // No chunk was begun, and the consumer will find out for itself.
  }
  --helpers_;
  if (options_.spare_helpers) ++*options_.spare_helpers;
  wake_waiter();
}

void Lookahead::wait(const Context& context, Lock& lock, Resources::Deadline until) {
  const uint64_t epoch = context.runner->resources.epoch();
  has_waiter_ = true;
  lock.unlock();
  context.wait(epoch, until);
  lock.lock();
}

void Lookahead::wake_waiter() {
  if (std::exchange(has_waiter_, false)) background_.runner->resources.notify();
}

void Lookahead::Slot::transfer(Archive& archive) {
  constexpr int64_t no_verdict_yet = static_cast<int64_t>(Verdict::end) + 1;
  int64_t number = awaits_transform ? no_verdict_yet : static_cast<int64_t>(verdict);
  archive.bounded(number, no_verdict_yet);
  awaits_transform = number == no_verdict_yet;
  verdict = awaits_transform ? Verdict::keep : static_cast<Verdict>(number);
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
