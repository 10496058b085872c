#include "runnel/formats/record_readers.h"

#include <algorithm>

#include "runnel/base/error.h"
#include "runnel/formats/line_ends.h"

namespace runnel {

bool LineReader::next(std::string_view& line) {
  size_t end = find_end(0);
  while (end == std::string_view::npos) {
    const size_t searched = stream_.buffered().size();
    if (!stream_.fill()) {
      line = without_returns(stream_.buffered());
      stream_.consume(searched);
      return !line.empty();
    }
    end = find_end(searched);
  }
  if (stream_.buffered()[end] == '\r' && stream_.peek(end + 2).substr(end + 1).starts_with('\n')) ++end;
  line = without_returns(stream_.buffered().substr(0, end));
  stream_.consume(end + 1);
  return true;
}

size_t LineReader::find_end(size_t start) const {
  const std::string_view text = stream_.buffered();
  if (returns_ != Returns::end_lines) return text.find('\n', start);
  const size_t end = find_stop(text, start, '\n', '\n');
  return end < text.size() ? end : std::string_view::npos;
}

std::string_view LineReader::without_returns(std::string_view line) {
  if (line.ends_with('\r')) line.remove_suffix(1);
  if (returns_ != Returns::all || line.find('\r') == std::string_view::npos) return line;
  cleaned_ = line;
  std::erase(cleaned_, '\r');
  return cleaned_;
}

void FixedLengthLayout::check() const {
  if (std::min({header, record, footer, hop}) >= 0) return;
  throw InvalidArgument("header_bytes {}, record_bytes {}, footer_bytes {} and hop_bytes {} must not be negative",
                        header, record, footer, hop);
}

FixedLengthReader::FixedLengthReader(std::string path, Compression compression, FixedLengthLayout layout)
    : stream_(std::move(path), compression), layout_(layout), offset_(layout.header) {
  layout.check();
  if (layout_.hop == 0) layout_.hop = layout.record;
}

bool FixedLengthReader::next(std::string_view& record) {
  if (!stream_.skip(offset_ - stream_.offset())) return false;
  const uint64_t needed = static_cast<uint64_t>(layout_.record) + layout_.footer;
  const std::string_view bytes = stream_.peek(needed);
  if (bytes.size() < needed) return false;
  record = bytes.substr(0, layout_.record);
  offset_ += layout_.hop;
  return true;
}

void FixedLengthReader::seek(uint64_t offset) {
  if (offset < stream_.offset()) stream_.seek(offset);
  offset_ = offset;
}

uint64_t FixedLengthReader::leftover() const {
  const uint64_t end =
      stream_.compression() == Compression::none ? file_size() : stream_.offset() + stream_.buffered().size();
  const uint64_t tail = end - std::min(end, offset_);
  return tail - std::min<uint64_t>(tail, layout_.footer);
}

}  // namespace runnel
