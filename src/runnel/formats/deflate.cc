#include "runnel/formats/deflate.h"

#include <isa-l/igzip_lib.h>

#include <algorithm>

#include "runnel/base/error.h"

namespace runnel {
namespace {

/// ISA-L counts in 32 bits.
uint32_t piece_size(size_t size) { return static_cast<uint32_t>(std::min(size, size_t{1} << 30)); }

/// ISA-L only reads its input, though it is not declared so.
uint8_t* as_isal(const char* bytes) { return reinterpret_cast<uint8_t*>(const_cast<char*>(bytes)); }

}  // namespace

std::string to_string(Compression compression) {
  if (compression == Compression::none) return "";
  return compression == Compression::zlib ? "ZLIB" : "GZIP";
}

Compression compression_named_or_none(std::string_view name) {
  if (name == to_string(Compression::zlib)) return Compression::zlib;
  return name == to_string(Compression::gzip) ? Compression::gzip : Compression::none;
}

Compression compression_named(std::string_view name) {
  const Compression compression = compression_named_or_none(name);
  if (name == to_string(compression)) return compression;
  throw InvalidArgument(R"(the compression type must be "", "ZLIB" or "GZIP", but it is {:?})", name);
}

Compression compression_of_start(std::string_view start) {
  if (start.starts_with("\x1f\x8b")) return Compression::gzip;
  if (start.size() < 2) return Compression::none;
  // RFC 1950: method 8, a window of at most 32 KB, and a header that is a multiple of 31.
  const unsigned header = static_cast<uint8_t>(start[0]) << 8U | static_cast<uint8_t>(start[1]);
  return (header & 0x8f00) == 0x0800 && header % 31 == 0 ? Compression::zlib : Compression::none;
}

std::string compression_advice(std::string_view start, Compression assumed) {
  const Compression seen = compression_of_start(start);
  if (seen == assumed) return "";
  return fmt::format(" It seems {}: set the compression type to \"{}\".",
                     seen == Compression::none ? "not to be compressed" : "to be compressed with " + to_string(seen),
                     to_string(seen));
}

Inflater::Inflater(Compression format) : format_(format), state_(std::make_unique_for_overwrite<inflate_state>()) {}

Inflater::~Inflater() = default;

void Inflater::reset() {
  has_started_ = is_damaged_ = false;
  is_between_streams_ = true;
}

size_t Inflater::inflate(std::string_view& input, std::span<char> output) {
  if (is_between_streams_) {
    if (has_started_ && format_ == Compression::zlib) input = {};
    if (input.empty()) return 0;
    isal_inflate_init(state_.get());
    state_->crc_flag = format_ == Compression::gzip ? ISAL_GZIP : ISAL_ZLIB;
    has_started_ = true;
    is_between_streams_ = false;
    is_damaged_ = input.size() > 1 && compression_of_start(input) != format_;
  }
  if (is_damaged_) return 0;
  state_->next_in = as_isal(input.data());
  state_->avail_in = piece_size(input.size());
  state_->next_out = as_isal(output.data());
  state_->avail_out = piece_size(output.size());
  is_damaged_ = isal_inflate(state_.get()) != ISAL_DECOMP_OK;
  is_between_streams_ = !is_damaged_ && state_->block_state == ISAL_BLOCK_FINISH;
  // At damage ISA-L's pointers are right, but not always its counts of what is left.
  input.remove_prefix(state_->next_in - as_isal(input.data()));
  return state_->next_out - as_isal(output.data());
}

Deflater::Deflater(Compression format)
    : stream_(std::make_unique<isal_zstream>()), tables_(size_t{ISAL_DEF_LVL2_DEFAULT}), output_(1 << 16, '\0') {
  isal_deflate_init(stream_.get());
  stream_->gzip_flag = format == Compression::gzip ? IGZIP_GZIP : IGZIP_ZLIB;
  stream_->level = 2;
  stream_->level_buf = tables_.data();
  stream_->level_buf_size = tables_.size();
}

Deflater::~Deflater() = default;

void Deflater::deflate(std::string_view input, Then then, FunctionRef<void(std::string_view)> write) {
  do {
    const uint32_t count = piece_size(input.size());
    stream_->next_in = as_isal(input.data());
    stream_->avail_in = count;
    stream_->end_of_stream = then == Then::finish && count == input.size();
    stream_->flush = then == Then::flush ? SYNC_FLUSH : NO_FLUSH;
    stream_->next_out = as_isal(output_.data());
    stream_->avail_out = output_.size();
    if (const int status = isal_deflate(stream_.get()); status != COMP_OK) {
      throw Internal("compression failed with ISA-L's status {}", status);
    }
    input.remove_prefix(count - stream_->avail_in);
    write(std::string_view(output_).substr(0, output_.size() - stream_->avail_out));
  } while (!input.empty() || stream_->avail_out == 0 ||
           (then == Then::finish && stream_->internal_state.state != ZSTATE_END));
}

}  // namespace runnel
