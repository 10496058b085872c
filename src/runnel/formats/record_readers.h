#pragma once

// Readers with the shape of `TFRecordReader`: what `next` gives is valid until the next call, it is false at the end,
// and `seek` goes back to where `offset()` once was.

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "runnel/formats/byte_stream.h"

// NOLINTBEGIN(readability-identifier-naming): the names are LMDB's.
struct MDB_env;
struct MDB_txn;
struct MDB_cursor;
// NOLINTEND(readability-identifier-naming)

namespace runnel {

/// Gives lines without their ends. The last line needs none, unless it is empty.
class LineReader {
 public:
  /// Which carriage returns are dropped. `TextLineDataset` drops all, and `TextLineReader` one that ends a line.
  enum class Returns : uint8_t { all, last };

  LineReader(std::string path, Compression compression, Returns dropped = Returns::all)
      : stream_(std::move(path), compression), dropped_(dropped) {}

  bool next(std::string_view& line);
  uint64_t offset() const { return stream_.offset(); }
  void seek(uint64_t offset) { stream_.seek(offset); }

 private:
  std::string_view without_returns(std::string_view line);

  ByteStream stream_;
  Returns dropped_;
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

/// The file that holds the LMDB database at `path`, which is that file or its folder.
std::string lmdb_data_file(const std::string& path);

/// Gives the entries of an LMDB database in order of key. An offset counts entries.
class LmdbReader {
 public:
  explicit LmdbReader(const std::string& path);

  bool next(std::string_view& key, std::string_view& value);
  uint64_t offset() const { return offset_; }
  void seek(uint64_t offset);

 private:
  template <class T>
  using Owned = std::unique_ptr<T, void (*)(T*)>;

  void check(int status) const;
  void check_length(const InputFile& file) const;

  std::string path_;
  Owned<MDB_env> environment_;
  Owned<MDB_txn> transaction_;
  Owned<MDB_cursor> cursor_;
  uint64_t offset_ = 0;
};

}  // namespace runnel
