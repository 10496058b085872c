#include "runnel/formats/tfrecord.h"

#include <optional>

#include "runnel/base/output_file.h"
#include "runnel/formats/byte_stream.h"
#include "runnel/formats/deflate.h"
#include "runnel/formats/raw_bytes.h"

namespace runnel {
namespace {

// A record is its length, the length's checksum, its bytes and their checksum.
constexpr size_t length_size = sizeof(uint64_t);
constexpr size_t checksum_size = sizeof(uint32_t);
constexpr size_t header_size = length_size + checksum_size;
constexpr size_t frame_size = header_size + checksum_size;

uint32_t checksum_of(std::string_view bytes) { return masked_crc(crc32c(bytes)); }

/// Whether the first `count` of `bytes` are followed by their checksum.
bool is_intact(std::string_view bytes, size_t count) {
  return checksum_of(bytes.substr(0, count)) == ByteReader(bytes.substr(count)).little_endian<uint32_t>();
}

bool starts_with_header(std::string_view bytes) { return bytes.size() >= header_size && is_intact(bytes, length_size); }

template <class Loss>
[[noreturn]] void throw_bad_record(const ByteStream& stream, uint64_t offset, std::string_view problem,
                                   std::string_view advice = {}) {
  throw Loss("the record at offset {} of '{}' is {}.{}", offset, stream.file().path(), problem, advice);
}

[[noreturn]] void throw_bad_header(const ByteStream& stream) {
  std::string advice;
  if (stream.offset() == 0) {
    if (stream.compression() == Compression::none) advice = compression_advice(stream.buffered(), Compression::none);
    if (advice.empty()) advice = " Is it a TFRecord file?";
  }
  if (stream.buffered().size() < header_size) throw_bad_record<CutOff>(stream, stream.offset(), "cut off", advice);
  throw_bad_record<DataLoss>(stream, stream.offset(), "corrupt: its length fails its checksum", advice);
}

/// The size of the next record with its frame, or 0 at the end.
uint64_t next_framed_size(ByteStream& stream) {
  const std::string_view bytes = stream.peek(header_size);
  if (bytes.empty()) return 0;
  if (!starts_with_header(bytes)) throw_bad_header(stream);
  const auto length = ByteReader(bytes).little_endian<uint64_t>();
  // Deflate cannot shrink anything by more than this.
  const uint64_t greatest_ratio = stream.compression() == Compression::none ? 1 : 1032;
  if (length / greatest_ratio > stream.file().size()) {
    throw_bad_record<CutOff>(stream, stream.offset(),
                             fmt::format("cut off: the file cannot hold its {} bytes", length));
  }
  return length + frame_size;
}

}  // namespace

TFRecordReader::TFRecordReader(std::string path, Compression compression)
    : stream_(std::make_unique<ByteStream>(std::move(path), compression)) {}

TFRecordReader::~TFRecordReader() = default;
TFRecordReader::TFRecordReader(TFRecordReader&&) noexcept = default;
TFRecordReader& TFRecordReader::operator=(TFRecordReader&&) noexcept = default;

bool TFRecordReader::next(std::string_view& record) {
  const uint64_t size = next_framed_size(*stream_);
  if (size == 0) return false;
  const std::string_view bytes = stream_->peek(size);
  if (bytes.size() < size) throw_bad_record<CutOff>(*stream_, offset(), "cut off");
  if (!is_intact(bytes.substr(header_size), size - frame_size)) {
    throw_bad_record<DataLoss>(*stream_, offset(), "corrupt: its bytes fail their checksum");
  }
  record = bytes.substr(header_size, size - frame_size);
  stream_->consume(size);
  return true;
}

int64_t TFRecordReader::skip(int64_t count) {
  int64_t skipped = 0;
  for (; skipped < count; ++skipped) {
    const uint64_t start = offset();
    const uint64_t size = next_framed_size(*stream_);
    if (size == 0) break;
    if (!stream_->skip(size)) throw_bad_record<CutOff>(*stream_, start, "cut off");
  }
  return skipped;
}

uint64_t TFRecordReader::offset() const { return stream_->offset(); }

void TFRecordReader::seek(uint64_t offset) { stream_->seek(offset); }

Compression tfrecord_compression(const std::string& path) {
  const InputFile file(path);
  const std::string start = file.read(0, std::min<uint64_t>(header_size, file.size()));
  // A record's length may look like the start of compressed data.
  return starts_with_header(start) ? Compression::none : compression_of_start(start);
}

class TFRecordWriter::Output {
 public:
  Output(std::string path, TFRecordOptions options)
      : path_(std::move(path)),
        appends_(options.append),
        file_(std::in_place, path_, appends_ ? OutputFile::Mode::append : OutputFile::Mode::replace) {
    if (options.compression != Compression::none) deflater_.emplace(options.compression);
  }

  ~Output() {
    try {
      if (appends_ && file_) close();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): only `close` can report it.
    }
  }

  void write(std::string_view record) {
    check_open();
    const size_t start = pending_.size();
    append_little_endian(pending_, uint64_t{record.size()});
    append_little_endian(pending_, checksum_of(std::string_view(pending_).substr(start)));
    if (record.size() < batch_size) {
      pending_.append(record);
    } else {
      send_pending(Deflater::Then::go_on);
      send(record, Deflater::Then::go_on);
    }
    append_little_endian(pending_, checksum_of(record));
    if (pending_.size() >= batch_size) send_pending(Deflater::Then::go_on);
  }

  void flush() {
    check_open();
    send_pending(Deflater::Then::flush);
  }

  void close() {
    if (is_closed_) return;
    check_open();
    send_pending(Deflater::Then::finish);
    is_closed_ = true;
  }

 private:
  static constexpr size_t batch_size = size_t{1} << 18;

  void check_open() const {
    if (file_) return;
    throw FailedPrecondition("cannot write to '{}': {}", path_,
                             is_closed_ ? "it is closed" : "an earlier write failed");
  }

  /// After a failure the file has a gap, so nothing more may be added to it.
  void send(std::string_view bytes, Deflater::Then then) {
    try {
      if (deflater_) {
        deflater_->deflate(bytes, then, [&](std::string_view compressed) { file_->write(compressed); });
      } else {
        file_->write(bytes);
      }
      if (then == Deflater::Then::flush) file_->flush();
      if (then == Deflater::Then::finish) file_->close();
    } catch (...) {
      file_.reset();
      throw;
    }
    if (then == Deflater::Then::finish) file_.reset();
  }

  void send_pending(Deflater::Then then) {
    send(pending_, then);
    pending_.clear();
  }

  std::string path_;
  bool appends_;
  bool is_closed_ = false;
  std::optional<OutputFile> file_;
  std::optional<Deflater> deflater_;
  std::string pending_;
};

TFRecordWriter::TFRecordWriter(std::string path, TFRecordOptions options) {
  if (options.append && options.compression == Compression::zlib && file_exists(path) && InputFile(path).size() > 0) {
    throw InvalidArgument("cannot append to '{}', since nothing may follow a ZLIB stream. Use GZIP.", path);
  }
  output_ = std::make_unique<Output>(std::move(path), options);
}

TFRecordWriter::~TFRecordWriter() = default;
TFRecordWriter::TFRecordWriter(TFRecordWriter&&) noexcept = default;
TFRecordWriter& TFRecordWriter::operator=(TFRecordWriter&&) noexcept = default;

void TFRecordWriter::write(std::string_view record) { output_->write(record); }

void TFRecordWriter::flush() { output_->flush(); }

void TFRecordWriter::close() { output_->close(); }

}  // namespace runnel
