#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "runnel/graph/resources.h"

namespace runnel {

/// The records of one unit of a reader's work, which is usually a file.
class RecordSource {
 public:
  struct Position {
    uint64_t offset = 0;
    uint64_t count = 0;  // Of the records before it, where keys need that.
  };

  virtual ~RecordSource() = default;

  /// False at the end.
  virtual bool next(std::string& key, std::string& value) = 0;
  /// Whether it is known to have no more records.
  virtual bool is_spent() const { return false; }
  virtual Position position() const { return {}; }
  virtual void seek(Position /*position*/) {}
};

/// Gives the records of one unit of work after another, and counts both. Any thread may use it.
class Reader final : public Object {
 public:
  using Open = std::function<std::unique_ptr<RecordSource>(const std::string& work, Resources&)>;
  /// Gives the name of the next unit, or nothing if there is none yet.
  using NextWork = FunctionRef<std::optional<std::string>()>;

  struct Records {
    std::vector<std::string> keys;
    std::vector<std::string> values;
  };

  explicit Reader(Open open) : open_(std::move(open)) {}
  std::string kind() const override { return "reader"; }

  /// Up to `count` records of one unit. There are none only if it has to wait for work. An error after the first
  /// record is left for the next call.
  Records read(int64_t count, NextWork next_work, Resources& resources);

  int64_t records_produced() const;
  int64_t units_completed() const;
  void reset();
  /// In TensorFlow's format, with two more fields for the position in an open file.
  std::string serialize() const;
  /// Leaves the reader reset if it fails.
  void restore(std::string_view bytes, Resources& resources);

 private:
  struct Progress {
    int64_t units_completed = 0;
    int64_t records_produced = 0;
    std::string work;
    std::unique_ptr<RecordSource> source;  // Null between units.
  };

  void read_from_source(int64_t count, Records& records);

  const Open open_;
  mutable std::mutex mutex_;
  Progress progress_;
};

}  // namespace runnel
