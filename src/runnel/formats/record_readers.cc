#include "runnel/formats/record_readers.h"

#include <lmdb.h>

#include <algorithm>

#include "runnel/base/error.h"

namespace runnel {

bool LineReader::next(std::string_view& line) {
  size_t end = stream_.buffered().find('\n');
  while (end == std::string_view::npos) {
    const size_t searched = stream_.buffered().size();
    if (!stream_.fill()) {
      line = without_returns(stream_.buffered());
      stream_.consume(searched);
      return !line.empty();
    }
    end = stream_.buffered().find('\n', searched);
  }
  line = without_returns(stream_.buffered().substr(0, end));
  stream_.consume(end + 1);
  return true;
}

std::string_view LineReader::without_returns(std::string_view line) {
  if (line.ends_with('\r')) line.remove_suffix(1);
  if (dropped_ == Returns::last || line.find('\r') == std::string_view::npos) return line;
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

std::string lmdb_data_file(const std::string& path) { return folder_exists(path) ? join_path(path, "data.mdb") : path; }

LmdbReader::LmdbReader(const std::string& path)
    : path_(lmdb_data_file(path)),
      environment_(nullptr, mdb_env_close),
      transaction_(nullptr, mdb_txn_abort),
      cursor_(nullptr, mdb_cursor_close) {
  const InputFile file(path_);
  if (file.size() == 0) check(MDB_INVALID);
  MDB_env* environment = nullptr;
  check(mdb_env_create(&environment));
  environment_.reset(environment);
  // Without a lock file nothing is written, and any thread may go on with the transaction.
  check(mdb_env_open(environment, path_.c_str(), MDB_RDONLY | MDB_NOSUBDIR | MDB_NOLOCK | MDB_NOTLS, 0));
  check_length(file);
  MDB_txn* transaction = nullptr;
  check(mdb_txn_begin(environment, nullptr, MDB_RDONLY, &transaction));
  transaction_.reset(transaction);
  MDB_dbi database = 0;
  check(mdb_dbi_open(transaction, nullptr, 0, &database));
  MDB_cursor* cursor = nullptr;
  check(mdb_cursor_open(transaction, database, &cursor));
  cursor_.reset(cursor);
}

void LmdbReader::check(int status) const {
  if (status == MDB_SUCCESS) return;
  throw InvalidArgument("cannot read '{}' as an LMDB database: {}", path_, mdb_strerror(status));
}

/// LMDB maps the file, so a page past its end would end the process.
void LmdbReader::check_length(const InputFile& file) const {
  constexpr uint64_t meta_pages = 2;
  MDB_stat statistics{};
  file.check_holds(0, meta_pages * 4096);
  check(mdb_env_stat(environment_.get(), &statistics));
  file.check_holds(0, meta_pages * statistics.ms_psize);
  MDB_envinfo information{};
  check(mdb_env_info(environment_.get(), &information));
  file.check_holds(information.me_last_pgno * statistics.ms_psize, statistics.ms_psize);
}

bool LmdbReader::next(std::string_view& key, std::string_view& value) {
  MDB_val found_key{};
  MDB_val found_value{};
  const int status = mdb_cursor_get(cursor_.get(), &found_key, &found_value, offset_ == 0 ? MDB_FIRST : MDB_NEXT);
  if (status == MDB_NOTFOUND) return false;
  check(status);
  key = {static_cast<const char*>(found_key.mv_data), found_key.mv_size};
  value = {static_cast<const char*>(found_value.mv_data), found_value.mv_size};
  ++offset_;
  return true;
}

void LmdbReader::seek(uint64_t offset) {
  if (offset < offset_) offset_ = 0;
  std::string_view key;
  std::string_view value;
  while (offset_ < offset) {
    if (!next(key, value)) throw DataLoss("cannot go to entry {} of '{}', which has {}", offset, path_, offset_);
  }
}

}  // namespace runnel
