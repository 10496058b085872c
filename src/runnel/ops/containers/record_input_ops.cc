// RecordInput, an endless shuffled stream of the records of some TFRecord files.

#include <algorithm>
#include <deque>

#include "runnel/base/folders.h"
#include "runnel/base/text.h"
#include "runnel/formats/deflate.h"
#include "runnel/formats/tfrecord.h"
#include "runnel/graph/file_access.h"
#include "runnel/graph/op_spec.h"
#include "runnel/ops/random/random_stream.h"

namespace runnel {
namespace {

struct RecordInputOptions {
  explicit RecordInputOptions(const Attrs& attrs)
      : patterns(attrs.get<std::string>("file_pattern")),
        seed(attrs.get<int64_t>("file_random_seed")),
        shift_ratio(attrs.get<float>("file_shuffle_shift_ratio")),
        buffer_size(attrs.get<int64_t>("file_buffer_size")),
        parallelism(attrs.get<int64_t>("file_parallelism")),
        compression(compression_named_or_none(attrs.get<std::string>("compression_type"))) {
    if (buffer_size < 1 || parallelism < 1) {
      throw InvalidArgument("file_buffer_size {} and file_parallelism {} must be positive", buffer_size, parallelism);
    }
  }

  std::string patterns;  // With commas between.
  uint64_t seed;
  float shift_ratio;
  int64_t buffer_size;
  int64_t parallelism;
  Compression compression;
};

/// Takes records from several files in turn, into a buffer from which it draws at random. The buffer is emptied before
/// the next epoch starts, so each epoch gives every record once.
class ShuffledRecords {
 public:
  explicit ShuffledRecords(RecordInputOptions options)
      : options_(std::move(options)), random_({.key = options_.seed}) {}

  void draw(std::span<std::string> batch, Resources& resources) {
    const std::scoped_lock lock(mutex_);
    for (std::string& record : batch) {
      fill_buffer();
      if (buffer_.empty()) start_epoch(resources);
      std::swap(buffer_[random_.below64(buffer_.size())], buffer_.back());
      record = std::move(buffer_.back());
      buffer_.pop_back();
    }
  }

 private:
  std::vector<std::string> find_files(Resources& resources) const {
    const PathGuard guard(resources);
    const auto check = [&](const std::string& path) { guard.check_read(path); };
    std::vector<std::string> paths;
    for (const std::string_view pattern : split_text(options_.patterns, ',')) {
      std::ranges::move(paths_matching(std::string(pattern), check), std::back_inserter(paths));
    }
    if (paths.empty()) throw NotFound("no file fits file_pattern {:?}", options_.patterns);
    return paths;
  }

  void start_epoch(Resources& resources) {
    std::vector<std::string> paths = find_files(resources);
    // Workers that share a seed get one order of files, and each starts at its own share of it.
    RandomNumbers order({.key = options_.seed, .stream = ++epoch_});
    for (size_t i = paths.size(); i > 1; --i) std::swap(paths[i - 1], paths[order.below64(i)]);
    if (options_.shift_ratio >= 0 && options_.shift_ratio < 1) {
      const auto shift = static_cast<int64_t>(options_.shift_ratio * static_cast<float>(paths.size()));
      std::ranges::rotate(paths, paths.begin() + std::min(shift, std::ssize(paths)));
    }
    unopened_.assign(paths.begin(), paths.end());
    fill_buffer();
    if (buffer_.empty()) throw OutOfRange("the files that fit {:?} have no records", options_.patterns);
  }

  void fill_buffer() {
    while (std::ssize(buffer_) < options_.buffer_size) {
      for (; std::ssize(open_) < options_.parallelism && !unopened_.empty(); unopened_.pop_front()) {
        open_.emplace_back(unopened_.front(), options_.compression);
      }
      if (open_.empty()) return;
      turn_ %= open_.size();
      if (std::string_view record; open_[turn_].next(record)) {
        buffer_.emplace_back(record);
        ++turn_;
      } else {
        open_.erase(open_.begin() + static_cast<int64_t>(turn_));
      }
    }
  }

  const RecordInputOptions options_;
  std::mutex mutex_;
  RandomNumbers random_;
  uint64_t epoch_ = 0;
  std::deque<std::string> unopened_;
  std::vector<TFRecordReader> open_;
  size_t turn_ = 0;
  std::vector<std::string> buffer_;
};

void record_input_rule(ShapeContext& c) {
  const int64_t size = c.attr<int64_t>("batch_size");
  if (size < 0) throw InvalidArgument("batch_size must not be negative, but it is {}", size);
  c.set_output(0, {size});
}

Kernel record_input_kernel(const Attrs& attrs) {
  return [options = RecordInputOptions(attrs)](KernelContext& c) {
    const auto records = c.state<ShuffledRecords>([&] { return std::make_shared<ShuffledRecords>(options); });
    records->draw(c.output(0).values<std::string>(), c.resources());
  };
}

}  // namespace

OpTable record_input_ops() {
  return {{.name = "RecordInput", .shape = record_input_rule, .kernel = record_input_kernel, .gradient = no_gradient}};
}

}  // namespace runnel
