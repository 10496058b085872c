#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "runnel/base/file.h"

namespace runnel {

/// The file that holds the LMDB database at `path`, which is that file or its folder.
std::string lmdb_data_file(const std::string& path);

/// Gives the entries of an LMDB file's main database in order, as the readers of record_readers.h give records. An
/// offset counts entries. A damaged tree throws `DataLoss`, after the entries before that place.
///
/// It walks the tree itself, because LMDB's library maps the file and trusts every offset in it: one bad byte, or a
/// file that shrinks, would end the process.
class LmdbReader {
 public:
  /// Throws `InvalidArgument` for a file of another kind.
  explicit LmdbReader(const std::string& path);

  bool next(std::string_view& key, std::string_view& value);
  uint64_t offset() const { return offset_; }
  void seek(uint64_t offset);

 private:
  /// A page on the way from the root to the next entry.
  struct Level {
    std::string page;
    uint16_t flags;
    size_t node_count;
    /// Its keys are the several values of `key_`.
    bool holds_values;
    size_t next_node = 0;
  };

  bool advance(std::string_view& value);
  bool visit(const Level& level, std::string_view& value);
  void descend(std::string page, bool holds_values);
  std::string read_page(uint64_t number);
  uint64_t page_offset(uint64_t number) const;

  InputFile file_;
  uint64_t page_size_ = 0;
  uint64_t root_ = 0;
  uint64_t entry_count_ = 0;

  std::vector<Level> path_;
  uint64_t pages_read_ = 0;
  uint64_t offset_ = 0;
  std::string key_;
  std::string large_value_;
};

}  // namespace runnel
