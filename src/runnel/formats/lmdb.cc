// Version 1 of LMDB's format, as a 64-bit little-endian machine writes it. The file is an array of pages. Each of the
// first two describes the B+ tree as one transaction left it, and the later transaction counts.

#include "runnel/formats/lmdb.h"

#include <bit>
#include <optional>

#include "runnel/base/error.h"
#include "runnel/formats/raw_bytes.h"

namespace runnel {
namespace {

enum PageFlag : uint8_t { branch_page = 0x01, leaf_page = 0x02, packed_page = 0x20 };
enum NodeFlag : uint8_t { value_on_own_pages = 0x01, value_is_tree = 0x02, several_values = 0x04 };

constexpr uint64_t no_page = UINT64_MAX;
constexpr uint64_t meta_pages = 2;
/// LMDB allows 32 levels in the main tree, and as many in that of one key's values.
constexpr size_t max_depth = 64;

/// The 16-bit offsets of the page's nodes follow it. A packed page has keys of one size there instead.
struct PageHeader {
  uint64_t number;
  uint16_t packed_key_size;
  uint16_t flags;
  uint16_t offsets_end;
  uint16_t nodes_start;
};

/// The key follows it, and in a leaf then the value.
struct NodeHeader {
  uint32_t value_size;
  uint16_t flags;
  uint16_t key_size;

  /// A branch has no values or flags, and keeps this in their place.
  uint64_t child() const { return value_size | uint64_t{flags} << 32; }
};

struct Tree {
  uint32_t page_size;  // Only in the tree of free pages.
  uint16_t flags;
  uint16_t depth;
  uint64_t page_counts[3];
  uint64_t entry_count;
  uint64_t root;
};

struct MetaPage {
  PageHeader header;
  uint32_t magic;
  uint32_t version;
  uint64_t map_address;
  uint64_t map_size;
  Tree free_pages;
  Tree main;
  uint64_t last_page;
  uint64_t transaction;
};

ByteReader reader_at(std::string_view page, uint64_t offset) {
  ByteReader reader(page);
  reader.take(offset);
  return reader;
}

std::optional<MetaPage> read_meta_page(const InputFile& file, uint64_t offset) {
  const auto meta = ByteReader(file.read(offset, sizeof(MetaPage))).little_endian<MetaPage>();
  const uint32_t size = meta.free_pages.page_size;
  const bool has_page_size = std::has_single_bit(size) && size >= sizeof(MetaPage) && size <= 1 << 16;
  return meta.magic == 0xbeefc0de && meta.version == 1 && has_page_size ? std::optional(meta) : std::nullopt;
}

}  // namespace

std::string lmdb_data_file(const std::string& path) { return folder_exists(path) ? join_path(path, "data.mdb") : path; }

LmdbReader::LmdbReader(const std::string& path) : file_(lmdb_data_file(path)) {
  const std::optional<MetaPage> first = file_.size() >= sizeof(MetaPage) ? read_meta_page(file_, 0) : std::nullopt;
  const std::optional<MetaPage> second = first ? read_meta_page(file_, first->free_pages.page_size) : std::nullopt;
  if (!first || !second) {
    throw InvalidArgument("cannot read '{}' as an LMDB database of version 1, from a 64-bit machine", file_.path());
  }
  const Tree& tree = (second->transaction > first->transaction ? second : first)->main;
  page_size_ = first->free_pages.page_size;
  root_ = tree.root;
  entry_count_ = tree.entry_count;
  path_.reserve(max_depth);  // So that `visit` may add a level while it reads another.
}

bool LmdbReader::next(std::string_view& key, std::string_view& value) {
  try {
    if (!advance(value)) return false;
  } catch (const DataLoss&) {
    rethrow_with_context(fmt::format("entry {} of '{}' is damaged", offset_, file_.path()));
  }
  key = key_;
  ++offset_;
  return true;
}

/// It passes a node only once it has read it, so an error comes again on each call.
bool LmdbReader::advance(std::string_view& value) {
  if (path_.empty() && root_ != no_page) descend(read_page(root_), /*holds_values=*/false);
  while (!path_.empty()) {
    Level& level = path_.back();
    if (level.next_node < level.node_count) {
      const bool is_entry = visit(level, value);
      ++level.next_node;
      if (is_entry) return true;
    } else if (path_.size() > 1) {
      path_.pop_back();
    } else {
      break;
    }
  }
  if (offset_ != entry_count_) throw DataLoss("the tree ends there, but should have {} entries", entry_count_);
  return false;
}

/// Gives the level's next node if that is an entry, and otherwise goes down into it.
bool LmdbReader::visit(const Level& level, std::string_view& value) {
  if (level.flags & packed_page) {
    const size_t size = ByteReader(level.page).little_endian<PageHeader>().packed_key_size;
    value = reader_at(level.page, sizeof(PageHeader) + level.next_node * size).take(size);
    return true;
  }
  ByteReader offsets = reader_at(level.page, sizeof(PageHeader) + level.next_node * sizeof(uint16_t));
  ByteReader bytes = reader_at(level.page, offsets.little_endian<uint16_t>());
  const auto node = bytes.little_endian<NodeHeader>();
  if (level.flags & branch_page) {
    descend(read_page(node.child()), level.holds_values);
    return false;
  }
  if (level.holds_values) {
    value = bytes.take(node.key_size);
    return true;
  }
  key_ = bytes.take(node.key_size);
  if (node.flags & several_values) {
    // A few values make a small page, which lies within the node.
    descend(node.flags & value_is_tree ? read_page(bytes.little_endian<Tree>().root)
                                       : std::string(bytes.take(node.value_size)),
            /*holds_values=*/true);
    return false;
  }
  if (node.flags & value_on_own_pages) {
    value = large_value_ =
        file_.read(page_offset(bytes.little_endian<uint64_t>()) + sizeof(PageHeader), node.value_size);
  } else {
    value = bytes.take(node.value_size);
  }
  return true;
}

void LmdbReader::descend(std::string page, bool holds_values) {
  const auto header = ByteReader(page).little_endian<PageHeader>();
  const int kind = header.flags & (branch_page | leaf_page | packed_page);
  const bool is_usable =
      kind == branch_page || kind == leaf_page || (holds_values && kind == (leaf_page | packed_page));
  if (!is_usable || header.offsets_end < sizeof(PageHeader) || header.offsets_end > page.size()) {
    throw DataLoss("page {} is no part of a tree", header.number);
  }
  if (path_.size() == max_depth) throw DataLoss("the tree is more than {} pages deep", max_depth);
  const size_t node_count = (header.offsets_end - sizeof(PageHeader)) / sizeof(uint16_t);
  path_.push_back({std::move(page), header.flags, node_count, holds_values});
}

std::string LmdbReader::read_page(uint64_t number) {
  std::string page = file_.read(page_offset(number), page_size_);
  if (const uint64_t found = ByteReader(page).little_endian<PageHeader>().number; found != number) {
    throw DataLoss("page {} says that it is page {}", number, found);
  }
  // Pages with several parents could make the walk exponentially long.
  if (++pages_read_ > file_.size() / page_size_) throw DataLoss("the tree has more pages than the file");
  return page;
}

uint64_t LmdbReader::page_offset(uint64_t number) const {
  if (number < meta_pages) throw DataLoss("page {} is no part of a tree", number);
  if (number >= file_.size() / page_size_) throw DataLoss("the file is cut off before page {}", number);
  return number * page_size_;
}

void LmdbReader::seek(uint64_t offset) {
  if (offset < offset_) {
    path_.clear();
    pages_read_ = offset_ = 0;
  }
  std::string_view key;
  std::string_view value;
  while (offset_ < offset) {
    if (!next(key, value)) throw DataLoss("cannot go to entry {} of '{}', which has {}", offset, file_.path(), offset_);
  }
}

}  // namespace runnel
