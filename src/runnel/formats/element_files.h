#pragma once

// The elements of datasets as `tf.data` stores them: compressed in memory, and in the files of snapshots.

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runnel/base/output_file.h"
#include "runnel/formats/byte_stream.h"
#include "runnel/formats/deflate.h"
#include "runnel/tensor/tensor.h"

namespace runnel {

/// A serialized `CompressedElement` message.
std::string compress_tensors(std::span<const Tensor> element);
/// Throws `InvalidArgument` if it is damaged.
std::vector<Tensor> uncompress_tensors(std::string_view message);

struct ElementFormat {
  enum class Codec : uint8_t { none, zlib, gzip, snappy };

  /// In this version each tensor is a TFRecord. In 0 and 1 each element is a record, with no checksum.
  static constexpr int64_t latest = 2;

  /// Takes the compression as ops name it. Throws `InvalidArgument` if that or the version is unknown.
  static ElementFormat named(std::string_view compression, int64_t version = latest);
  std::string compression_name() const;

  /// Whether Snappy is applied to each element, and not to the whole file.
  bool compresses_each() const { return codec == Codec::snappy && version == 1; }
  bool has_snappy_blocks() const { return codec == Codec::snappy && version != 1; }
  Compression deflation() const;

  Codec codec = Codec::none;
  int64_t version = latest;
};

/// Writes a file of elements. It appears whole on `close`, and not at all without that call.
class ElementWriter {
 public:
  ElementWriter(std::string path, ElementFormat format);

  void write(std::span<const Tensor> element);
  void close();
  /// The size of the records so far, before the file is compressed as a whole.
  uint64_t offset() const { return sent_ + pending_.size(); }

 private:
  void add_record(std::string_view record);
  void send_pending(Deflater::Then then);

  ElementFormat format_;
  OutputFile file_;
  std::optional<Deflater> deflater_;
  std::string pending_;
  uint64_t sent_ = 0;
};

/// Reads such a file, in memory that does not grow with it.
class ElementReader {
 public:
  ElementReader(std::string path, ElementFormat format, std::vector<DType> types);

  /// Fills `element`, which comes in empty. False at the end. Throws `DataLoss` with the file and the offset.
  bool next(std::vector<Tensor>& element);
  /// Where the next element starts, in uncompressed bytes.
  uint64_t offset() const { return offset_; }
  /// Goes on to where `offset()` once was.
  void advance_to(uint64_t target);

 private:
  void read_element(std::vector<Tensor>& element);
  std::string_view take_record();
  /// The next bytes, which are `count` or more unless the file ends first.
  std::string_view peek(uint64_t count);
  std::string_view take(uint64_t count);
  bool add_snappy_block();

  ElementFormat format_;
  std::vector<DType> types_;
  ByteStream stream_;
  uint64_t offset_ = 0;
  // What Snappy's blocks have given, and how much of it has been taken.
  std::string unpacked_;
  size_t unpacked_start_ = 0;
};

}  // namespace runnel
