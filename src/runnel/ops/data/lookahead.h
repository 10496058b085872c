#pragma once

#include <atomic>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "runnel/ops/data/source.h"

namespace runnel::datasets {

/// What becomes of an element.
enum class Verdict : uint8_t { keep, drop, end };
/// Changes an element in place. Many threads may call it at a time.
using Transform = std::function<Verdict(Context&, Element&)>;

struct LookaheadOptions {
  /// How many threads may work on it at a time.
  int64_t parallelism = 1;
  /// How many elements it may hold.
  int64_t capacity = 1;
  /// With effects it keeps strictly to its capacity, and the consumer never works on more than it is waiting for.
  bool has_effects = false;
  /// If not null, how many more background threads may work on this and on the others that share the count.
  std::shared_ptr<std::atomic<int64_t>> spare_helpers;
};

/// Reads a stream ahead of its consumer, and transforms the elements side by side. It gives them, and their errors, in
/// the stream's order. Prefetching, parallel maps and parallel interleaving are all this.
///
/// The work goes in chunks, so that cheap elements share the cost of changing threads. The consumer does one rather
/// than wait, and with no other threads does them all. But unless the input `is_prompt`, reading an element that nobody
/// wants may never end, as after a filter's last match. The consumer then reads only the one that it needs, transforms
/// some of what helpers read, and takes what one that is stuck has read so far.
class Lookahead final : public Cursor {
 public:
  /// `transform` may be empty.
  Lookahead(Context& context, const Source& input, Transform transform, LookaheadOptions options);
  ~Lookahead() override;
  Lookahead(const Lookahead&) = delete;
  Lookahead& operator=(const Lookahead&) = delete;

  /// Begins to read ahead, as `next` would.
  void start();
  bool next(Context& context, Element& element) override;
  void transfer(Archive& archive) override;

 private:
  struct Slot {
    void transfer(Archive& archive);

    Element element;
    std::exception_ptr error;
    Verdict verdict = Verdict::keep;
    bool awaits_transform = false;
  };
  struct Chunk {
    std::vector<Slot> slots;
    bool is_done = false;
    bool is_left_to_consumer = false;
  };
  /// How many of a chunk's slots a step got through, and the size of their elements.
  struct Progress {
    int64_t slots = 0;
    int64_t bytes = 0;
  };
  using Lock = std::unique_lock<std::mutex>;

  void take_chunk(Context& context);
  bool consumer_works() const { return !options_.has_effects && options_.parallelism > 1; }
  bool consumer_reads_ahead() const;
  Context& beside_helpers(const Context& consumer);
  bool should_leave_to_consumer() const;
  bool must_do_next();
  bool take_from_stuck_chunk();
  bool can_start_chunk() const;
  void do_chunk(Context& context, Lock& lock, int64_t size);
  Progress read(Context& context, std::vector<Slot>& slots);
  Progress transform(Context& context, std::vector<Slot>& slots) const;
  void transform(Context& context, Slot& slot) const;
  void summon_helper();
  void help();
  void wait(const Context& context, Lock& lock, Resources::Deadline until = std::nullopt);
  void wake_waiter();

  Stream input_;
  const Transform transform_;
  const LookaheadOptions options_;
  Context background_;
  int64_t max_helpers_;
  std::atomic<bool> is_abandoned_ = false;

  // What is written for each element has a cache line to itself.
  alignas(64) std::atomic<int64_t> filled_ = 0;  // The slots that the reader of the last chunk has finished with.

  // The consumer's own.
  alignas(64) Context foreground_;
  std::vector<Slot> current_;
  size_t position_ = 0;

  alignas(64) std::mutex mutex_;
  std::deque<Chunk> chunks_;
  std::vector<std::vector<Slot>> used_slots_;
  int64_t chunk_size_ = 1;
  int64_t held_ = 0;         // The elements in `chunks_`.
  int64_t taken_early_ = 0;  // Of the filled slots.
  int64_t working_ = 0;
  int64_t helpers_ = 0;
  bool is_reading_ = false;
  bool is_exhausted_ = false;
  bool is_paused_ = true;
  bool has_waiter_ = false;
  bool is_starved_ = false;    // The consumer is waiting for a chunk.
  bool has_deadline_ = false;  // The consumer had one when it last came.
};

}  // namespace runnel::datasets
