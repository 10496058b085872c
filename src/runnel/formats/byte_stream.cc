#include "runnel/formats/byte_stream.h"

#include <algorithm>
#include <cstring>

#include "runnel/formats/cut_off.h"
#include "runnel/formats/deflate.h"

namespace runnel {
namespace {

/// Enough to make system calls rare, and still in the second-level cache when it is parsed.
constexpr size_t usual_capacity = size_t{1} << 18;

size_t read_up_to(const InputFile& file, uint64_t offset, std::span<char> room) {
  const size_t count = std::min<uint64_t>(room.size(), file.size() - offset);
  file.read(offset, std::as_writable_bytes(room.first(count)));
  return count;
}

}  // namespace

class ByteStream::Compressed {
 public:
  Compressed(const InputFile& file, Compression format)
      : file_(file), format_(format), inflater_(format), buffer_(std::min<uint64_t>(file.size(), usual_capacity), 0) {}

  /// Fills as much of `room` as it can. `offset` is the number of bytes that it has given so far.
  size_t read(std::span<char> room, uint64_t offset) {
    size_t filled = 0;
    while (filled < room.size() && !inflater_.is_damaged()) {
      top_up();
      const bool had_input = !input_.empty();
      const size_t count = inflater_.inflate(input_, room.subspan(filled));
      if (count == 0 && !had_input) break;
      filled += count;
    }
    if (filled == 0) check_end(offset);
    return filled;
  }

 private:
  void top_up() {
    // A gzip header has up to 64 KB of extra fields, and a name.
    const size_t wanted = inflater_.is_between_streams() ? usual_capacity / 2 : 1;
    if (input_.size() >= wanted || file_offset_ == file_.size()) return;
    file_offset_ -= input_.size();
    input_ = {buffer_.data(), read_up_to(file_, file_offset_, buffer_)};
    file_offset_ += input_.size();
  }

  /// Whether the file ends as one does whose writer has flushed it and is still at work.
  bool ends_in_flush() const {
    const size_t count = std::min<uint64_t>(Deflater::flush_mark.size(), file_.size());
    return file_.read(file_.size() - count, count) == Deflater::flush_mark;
  }

  void check_end(uint64_t offset) const {
    if (!inflater_.is_damaged() && (inflater_.is_between_streams() || ends_in_flush())) return;
    const std::string message =
        fmt::format("the {} data of '{}' is {} at uncompressed offset {}.{}", to_string(format_), file_.path(),
                    inflater_.is_damaged() ? "damaged" : "cut off", offset,
                    compression_advice(file_.read(0, std::min<uint64_t>(2, file_.size())), format_));
    if (inflater_.is_damaged()) throw DataLoss("{}", message);
    throw CutOff("{}", message);
  }

  const InputFile& file_;
  Compression format_;
  Inflater inflater_;
  std::string buffer_;
  std::string_view input_;
  uint64_t file_offset_ = 0;
};

ByteStream::ByteStream(std::string path, Compression compression)
    : file_(std::move(path)),
      compression_(compression),
      capacity_(compression == Compression::none ? std::min<uint64_t>(file_.size() + 1, usual_capacity)
                                                 : usual_capacity),
      buffer_(std::make_unique_for_overwrite<char[]>(capacity_)) {
  restart_at(0);
}

ByteStream::~ByteStream() = default;

void ByteStream::restart_at(uint64_t offset) {
  if (compression_ != Compression::none) compressed_ = std::make_unique<Compressed>(file_, compression_);
  begin_ = end_ = 0;
  end_offset_ = offset;
}

void ByteStream::make_room() {
  const std::string_view kept = buffered();
  if (kept.size() > capacity_ / 2) {
    auto larger = std::make_unique_for_overwrite<char[]>(2 * capacity_);
    kept.copy(larger.get(), kept.size());
    buffer_ = std::move(larger);
    capacity_ *= 2;
  } else {
    std::memmove(buffer_.get(), kept.data(), kept.size());
  }
  begin_ = 0;
  end_ = kept.size();
}

bool ByteStream::fill() {
  if (!compressed_ && end_offset_ == file_.size()) return false;
  make_room();
  const std::span room(buffer_.get() + end_, capacity_ - end_);
  const size_t count = compressed_ ? compressed_->read(room, end_offset_) : read_up_to(file_, end_offset_, room);
  end_ += count;
  end_offset_ += count;
  return count > 0;
}

void ByteStream::fill_to(uint64_t count) {
  // A wild count must not draw the rest of a large file into memory.
  const bool is_too_many = !compressed_ && count > file_.size() - offset();
  const uint64_t wanted = is_too_many ? std::min<uint64_t>(count, usual_capacity / 2) : count;
  while (buffered().size() < wanted && fill()) {
  }
}

bool ByteStream::skip(uint64_t count) {
  if (!compressed_ && count > buffered().size()) {
    const uint64_t left = file_.size() - offset();
    restart_at(offset() + std::min(count, left));
    return count <= left;
  }
  while (count > buffered().size()) {
    count -= buffered().size();
    begin_ = end_;
    if (!fill()) return false;
  }
  consume(count);
  return true;
}

void ByteStream::seek(uint64_t target) {
  if (target < end_offset_ - end_) restart_at(0);
  begin_ = 0;
  if (!skip(target - offset())) {
    throw DataLoss("cannot go to offset {} of '{}', which ends at {}. Has the file changed?", target, file_.path(),
                   offset());
  }
}

}  // namespace runnel
