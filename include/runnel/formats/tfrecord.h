#pragma once

#include <cstdint>
#include <iterator>
#include <memory>
#include <string>
#include <string_view>

#include "runnel/formats/compression.h"
#include "runnel/formats/cut_off.h"

namespace runnel {

class ByteStream;

/// Reads the records of a TFRecord file in order, and checks their checksums. Its memory does not grow with the file.
///
///     for (std::string_view record : TFRecordReader("train.tfrecord")) ...
///
/// A damaged record throws `DataLoss` with the file and offset, after all the good ones before it. If the file ends
/// within the record, the error is a `CutOff`.
class TFRecordReader {
 public:
  /// Sees the file at the length that it has now. Throws `NotFound` if it is missing.
  explicit TFRecordReader(std::string path, Compression compression = Compression::none);
  ~TFRecordReader();
  TFRecordReader(TFRecordReader&&) noexcept;
  TFRecordReader& operator=(TFRecordReader&&) noexcept;

  /// Gives the next record, which is valid until the next call. False at the end.
  bool next(std::string_view& record);
  /// Passes over records without checking their contents. Gives their number, which is less than `count` at the end.
  int64_t skip(int64_t count);
  /// Where the next record starts, in uncompressed bytes.
  uint64_t offset() const;
  /// Goes to where `offset()` once was. In a compressed file, all that comes before has to be inflated.
  void seek(uint64_t offset);

  /// Takes the reader's records, for a range-`for`.
  class Iterator {
   public:
    using value_type = std::string_view;
    using difference_type = std::ptrdiff_t;

    explicit Iterator(TFRecordReader& reader) : reader_(&reader) { ++*this; }
    std::string_view operator*() const { return record_; }
    Iterator& operator++() {
      if (!reader_->next(record_)) reader_ = nullptr;
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return reader_ == nullptr; }

   private:
    TFRecordReader* reader_;
    std::string_view record_;
  };
  Iterator begin() { return Iterator(*this); }
  static std::default_sentinel_t end() { return {}; }

 private:
  std::unique_ptr<ByteStream> stream_;
};

/// How a TFRecord file is compressed, to judge by its first bytes.
Compression tfrecord_compression(const std::string& path);

/// How a `TFRecordWriter` writes.
struct TFRecordOptions {
  Compression compression = Compression::none;
  /// Adds to the file where it is, and makes it if it is missing. ZLIB cannot be added to.
  bool append = false;
};

/// Writes a TFRecord file. Unless it appends, the file appears whole on `close()`, and not at all without that call.
class TFRecordWriter {
 public:
  /// The file's folder must exist.
  explicit TFRecordWriter(std::string path, TFRecordOptions options = {});
  /// Closes a file that is appended to, and ignores any error.
  ~TFRecordWriter();
  TFRecordWriter(TFRecordWriter&&) noexcept;
  TFRecordWriter& operator=(TFRecordWriter&&) noexcept;

  /// Adds a record. Throws `FailedPrecondition` after `close()`, or after a write that failed.
  void write(std::string_view record);
  /// Lets readers see all that has been appended so far.
  void flush();
  /// Finishes the file. Later calls do nothing.
  void close();

 private:
  class Output;
  std::unique_ptr<Output> output_;
};

}  // namespace runnel
