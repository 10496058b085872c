#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "runnel/base/file.h"
#include "runnel/formats/compression.h"

namespace runnel {

/// The bytes of a file that may be compressed, through a buffer that callers read in place. The buffer grows only to
/// hold what is asked for at once and is really there. A view of it is valid until `fill`, `peek`, `skip` or `seek`.
///
/// Compressed data that is damaged or cut off throws `DataLoss`, once the bytes before that place have been used.
class ByteStream {
 public:
  ByteStream(std::string path, Compression compression);
  ~ByteStream();

  const InputFile& file() const { return file_; }
  Compression compression() const { return compression_; }

  /// What has been read but not consumed.
  std::string_view buffered() const { return {buffer_.get() + begin_, end_ - begin_}; }
  /// Adds to `buffered()`. False at the end of the file.
  bool fill();
  /// `buffered()`, with at least `count` bytes unless the file does not have so many.
  std::string_view peek(uint64_t count) {
    if (end_ - begin_ < count) fill_to(count);
    return buffered();
  }
  /// Drops the first `count` bytes of `buffered()`. Views of them stay valid.
  void consume(size_t count) { begin_ += count; }
  /// Passes over any number of bytes. False if the file ends first.
  bool skip(uint64_t count);

  /// The position of `buffered()`, in uncompressed bytes.
  uint64_t offset() const { return end_offset_ - (end_ - begin_); }
  /// Throws `DataLoss` if the file ends before `target`.
  void seek(uint64_t target);

 private:
  class Compressed;

  void fill_to(uint64_t count);
  void make_room();
  void restart_at(uint64_t offset);

  InputFile file_;
  Compression compression_;
  std::unique_ptr<Compressed> compressed_;
  size_t capacity_;
  std::unique_ptr<char[]> buffer_;
  size_t begin_ = 0;
  size_t end_ = 0;
  uint64_t end_offset_ = 0;
};

}  // namespace runnel
