#pragma once

// The zlib and gzip formats, a piece at a time.

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runnel/base/function_ref.h"
#include "runnel/formats/compression.h"

// NOLINTBEGIN(readability-identifier-naming): the names are ISA-L's.
struct inflate_state;
struct isal_zstream;
// NOLINTEND(readability-identifier-naming)

namespace runnel {

/// Like `compression_named`, for the ops that take any other name to mean none.
Compression compression_named_or_none(std::string_view name);
/// The format that data with this start seems to have.
Compression compression_of_start(std::string_view start);
/// A sentence, with a space before it, for a message about data that starts so and could not be read as `assumed`.
/// It is empty if that seems to be the right format.
std::string compression_advice(std::string_view start, Compression assumed);

class Inflater {
 public:
  explicit Inflater(Compression format);
  ~Inflater();

  /// Takes from the front of `input` and gives the number of bytes put in `output`. It stops when one of them runs
  /// out, at the end of a gzip member and at damage. Whatever follows a zlib stream is dropped.
  size_t inflate(std::string_view& input, std::span<char> output);
  /// Starts on new data.
  void reset();

  /// Whether the data could end here. Otherwise more input is needed. A header must not be split between calls.
  bool is_between_streams() const { return is_between_streams_; }
  bool is_damaged() const { return is_damaged_; }

 private:
  Compression format_;
  std::unique_ptr<inflate_state> state_;
  bool has_started_ = false;
  bool is_between_streams_ = true;
  bool is_damaged_ = false;
};

class Deflater {
 public:
  enum class Then : uint8_t { go_on, flush, finish };
  /// What a stream ends with when it has been flushed.
  static constexpr std::string_view flush_mark{"\0\0\xff\xff", 4};

  explicit Deflater(Compression format);
  ~Deflater();

  void deflate(std::string_view input, Then then, FunctionRef<void(std::string_view)> write);

 private:
  std::unique_ptr<isal_zstream> stream_;
  std::vector<uint8_t> tables_;
  std::string output_;
};

}  // namespace runnel
