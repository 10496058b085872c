#pragma once

// Readers with the shape of `TFRecordReader`: what `next` gives is valid until the next call, it is false at the end,
// and `seek` goes back to where `offset()` once was.

#include <cstdint>
#include <string>
#include <string_view>

#include "runnel/formats/byte_stream.h"

namespace runnel {

/// Gives lines without their ends. The last line needs none, unless it is empty.
class LineReader {
 public:
  /// What becomes of carriage returns.
  enum class Returns : uint8_t {
    all,        // All are dropped, as `TextLineDataset` does.
    last,       // One that ends a line is dropped, as `TextLineReader` does.
    end_lines,  // Each ends a line, together with a line feed that follows it.
  };

  LineReader(std::string path, Compression compression, Returns returns = Returns::all)
      : stream_(std::move(path), compression), returns_(returns) {}

  bool next(std::string_view& line);
  uint64_t offset() const { return stream_.offset(); }
  void seek(uint64_t offset) { stream_.seek(offset); }

 private:
  size_t find_end(size_t start) const;
  std::string_view without_returns(std::string_view line);

  ByteStream stream_;
  Returns returns_;
  std::string cleaned_;
};

/// Sizes in bytes.
struct FixedLengthLayout {
  int64_t header = 0;
  int64_t record = 0;
  int64_t footer = 0;
  int64_t hop = 0;  // From the start of one record to that of the next. Zero stands for `record`.

  /// Throws `InvalidArgument` if one is negative.
  void check() const;
};

/// Gives each whole record between the header and the footer.
class FixedLengthReader {
 public:
  FixedLengthReader(std::string path, Compression compression, FixedLengthLayout layout);

  bool next(std::string_view& record);
  uint64_t offset() const { return offset_; }
  void seek(uint64_t offset);

  /// As it is stored.
  uint64_t file_size() const { return stream_.file().size(); }
  /// Once `next` is false: the bytes before the footer that were too few for a record.
  uint64_t leftover() const;

 private:
  ByteStream stream_;
  FixedLengthLayout layout_;
  uint64_t offset_;  // The stream lags behind, so that the last record stays in its buffer.
};

}  // namespace runnel
