// A table is data blocks, a block that lists them, and a footer that says where that one is.

#include "runnel/formats/sorted_table.h"

#include <snappy.h>

#include <ranges>

#include "runnel/base/file.h"
#include "runnel/base/function_ref.h"
#include "runnel/formats/raw_bytes.h"

namespace runnel {
namespace {

constexpr size_t footer_bytes = 48;
constexpr size_t block_bytes = 256 << 10;  // TensorFlow reads a whole block for each key that it looks up.
constexpr uint64_t table_magic = 0xdb4775248b80fb57;

enum class Compression : uint8_t { none, snappy };

/// `handle` holds the block's offset and size. After the block come its kind of compression and a checksum.
/// `end` is that of the block before, and moves on: a table that listed one block many times could take hours to read.
std::string read_block(std::string_view file, ByteReader handle, uint64_t& end) {
  ByteReader reader(file);
  const uint64_t start = handle.varint();
  if (start < end) throw DataLoss("its blocks are out of order");
  reader.take(start);
  const std::string_view stored = reader.take(handle.varint());
  end = start + stored.size();
  const auto compression = reader.little_endian<Compression>();
  if (reader.little_endian<uint32_t>() != masked_crc(crc32c({stored.data(), stored.size() + sizeof(compression)}))) {
    throw DataLoss("a block fails its checksum");
  }
  if (compression == Compression::none) return std::string(stored);
  std::string block;
  // Validating first keeps a false length from being allocated.
  if (compression != Compression::snappy || !snappy::IsValidCompressedBuffer(stored.data(), stored.size()) ||
      !snappy::Uncompress(stored.data(), stored.size(), &block)) {
    throw DataLoss("a block cannot be decompressed");
  }
  return block;
}

/// Each key is stored as what it adds to a prefix of the one before. The block ends with offsets that are only for
/// searching, and their count.
void for_each_entry(std::string_view block, FunctionRef<void(const std::string&, std::string_view)> visit) {
  if (block.size() < sizeof(uint32_t)) throw DataLoss("a block is too short");
  const uint64_t offset_count = ByteReader(block.substr(block.size() - sizeof(uint32_t))).little_endian<uint32_t>();
  const uint64_t ending_bytes = (offset_count + 1) * sizeof(uint32_t);
  if (ending_bytes > block.size()) throw DataLoss("a block is too short");
  ByteReader reader(block.substr(0, block.size() - ending_bytes));
  // TensorFlow spells out every 16th key, so its keys take at most 16 times the block.
  constexpr uint64_t max_key_growth = 64;
  uint64_t key_bytes = 0;
  for (std::string key; !reader.rest().empty();) {
    const uint64_t shared_bytes = reader.varint();
    const uint64_t added_bytes = reader.varint();
    const uint64_t value_bytes = reader.varint();
    if (shared_bytes > key.size()) throw DataLoss("a key shares more than the one before it has");
    key.resize(shared_bytes);
    key += reader.take(added_bytes);
    key_bytes += key.size();
    if (key_bytes > max_key_growth * block.size()) throw DataLoss("a block's keys share too much with each other");
    visit(key, reader.take(value_bytes));
  }
}

ByteReader index_handle(std::string_view file) {
  if (file.size() < footer_bytes ||
      ByteReader(file.substr(file.size() - sizeof(table_magic))).little_endian<uint64_t>() != table_magic) {
    throw DataLoss("it does not end as a table does");
  }
  ByteReader footer(file.substr(file.size() - footer_bytes));
  footer.varint();  // The offset and size of a block of metadata, which is always empty.
  footer.varint();
  return footer;
}

/// Appends a block and gives its handle. No key shares a prefix, so a search can start at any entry.
std::string append_block(std::string& file, std::ranges::subrange<SortedTable::const_iterator> entries) {
  const size_t start = file.size();
  std::string offsets;
  for (const auto& [key, value] : entries) {
    append_little_endian(offsets, static_cast<uint32_t>(file.size() - start));
    for (const size_t length : {size_t{0}, key.size(), value.size()}) append_varint(file, length);
    file.append(key).append(value);
  }
  if (file.size() - start > UINT32_MAX) throw InvalidArgument("a table cannot hold {} bytes", file.size() - start);
  if (entries.empty()) append_little_endian(offsets, uint32_t{0});
  file += offsets;
  append_little_endian(file, static_cast<uint32_t>(offsets.size() / sizeof(uint32_t)));
  std::string handle;
  append_varint(handle, start);
  append_varint(handle, file.size() - start);
  append_little_endian(file, Compression::none);
  append_little_endian(file, masked_crc(crc32c(std::string_view(file).substr(start))));
  return handle;
}

}  // namespace

std::string serialize_sorted_table(const SortedTable& table) {
  std::string file;
  SortedTable blocks;  // By the last key of each.
  for (auto first = table.begin(), last = first; first != table.end(); first = last) {
    for (size_t bytes = 0; last != table.end() && bytes < block_bytes; ++last) bytes += last->second.size();
    blocks[std::prev(last)->first] = append_block(file, {first, last});
  }
  std::string footer = append_block(file, {});
  footer += append_block(file, blocks);
  footer.resize(footer_bytes - sizeof(table_magic));
  append_little_endian(footer, table_magic);
  file += footer;
  return file;
}

void write_sorted_table(const std::string& path, const SortedTable& table) {
  write_file(path, {serialize_sorted_table(table)});
}

bool is_sorted_table(const std::string& path) {
  const InputFile file(path);
  constexpr size_t size = sizeof(table_magic);
  return file.size() >= size &&
         ByteReader(file.read(file.size() - size, size)).little_endian<uint64_t>() == table_magic;
}

SortedTable read_sorted_table(const std::string& path) { return parse_sorted_table(read_file(path), path); }

SortedTable parse_sorted_table(std::string_view file, const std::string& path) {
  try {
    SortedTable table;
    uint64_t index_end = 0;
    uint64_t data_end = 0;
    for_each_entry(read_block(file, index_handle(file), index_end), [&](const std::string&, std::string_view handle) {
      for_each_entry(
          read_block(file, ByteReader(handle), data_end),
          [&](const std::string& key, std::string_view value) { table.emplace_hint(table.end(), key, value); });
    });
    return table;
  } catch (const DataLoss& error) {
    throw DataLoss("'{}' is cut off or damaged ({}). Copy or save it again.", path, error.message());
  }
}

}  // namespace runnel
