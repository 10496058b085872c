#include "runnel/formats/checkpoint.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

#include "runnel/base/file.h"
#include "runnel/base/memory.h"
#include "runnel/formats/bulk_reading.h"
#include "runnel/formats/checkpoint_files.h"
#include "runnel/formats/messages.h"
#include "runnel/formats/raw_bytes.h"
#include "runnel/formats/sorted_table.h"
#include "runnel/formats/tensor_bytes.h"
#include "runnel/formats/tensor_slice.h"
#include "runnel/proto/model.pb.h"

namespace runnel {
namespace {

constexpr size_t chunk_bytes = 256 << 10;    // Small enough to be still in the cache when it is compared.
constexpr int max_shards_opened_ahead = 64;  // A reader may want one of thousands, and descriptors run out at 1,024.

/// What the index says of a tensor, or of one slice of it.
struct Entry {
  TensorSpec spec;
  int shard = 0;
  uint64_t offset = 0;
  uint64_t bytes = 0;
  uint32_t checksum = 0;
  /// If there are any, each has an entry of its own that holds its elements.
  std::vector<Extents> slices;
};

Entry parse_entry(std::string_view bytes) {
  proto::BundleEntryProto message;
  if (!parse_message(bytes, message)) throw InvalidArgument("an entry cannot be parsed");
  Entry entry{.spec = {dtype_from_proto(message.dtype()), shape_from_proto(message.shape())},
              .shard = message.shard_id(),
              .offset = static_cast<uint64_t>(message.offset()),
              .bytes = static_cast<uint64_t>(message.size()),
              .checksum = message.crc32c()};
  checked_byte_size(entry.spec.dtype, entry.spec.shape);
  for (const proto::TensorSliceProto& slice : message.slices()) {
    slice_of(entry.spec.shape, entry.slices.emplace_back(extents_from_proto(slice)));
  }
  return entry;
}

/// The lengths come first, then their own checksum, and then the text. The CRC takes each length as a fixed-size
/// number.
uint32_t read_strings(const InputFile& file, const Entry& entry, Tensor& tensor) {
  const std::string stored = file.read(entry.offset, entry.bytes);
  ByteReader reader(stored);
  std::vector<uint64_t> lengths(tensor.size());
  uint32_t crc = 0;
  for (uint64_t& length : lengths) {
    length = reader.varint();
    crc = crc32c_of_length(length, crc);
  }
  crc = crc32c(reader.rest(), crc);
  reader.take(sizeof(uint32_t));
  std::ranges::transform(lengths, tensor.values<std::string>().begin(),
                         [&](uint64_t length) { return reader.take(length); });
  return crc;
}

uint32_t read_variants(const InputFile& file, const Entry& entry, Tensor& tensor) {
  const std::string stored = file.read(entry.offset, entry.bytes);
  ByteReader reader(stored);
  uint32_t crc = 0;
  for (Variant& variant : tensor.values<Variant>()) {
    const std::string_view message = reader.take(reader.varint());
    const std::string_view checksum = reader.take(sizeof(crc));
    crc = crc32c_of_variant(message, crc);
    if (ByteReader(checksum).little_endian<uint32_t>() != masked_crc(crc)) throw DataLoss("it fails its checksum");
    crc = crc32c(checksum, crc);
    variant = parse_variant(message);
  }
  return crc;
}

/// Gives the CRC of what it read.
uint32_t read_elements(const InputFile& file, const Entry& entry, Tensor& tensor, ThreadPool& pool) {
  if (is_plain(tensor.dtype())) return read_with_crc(file, entry.offset, tensor.bytes(), pool);
  return tensor.dtype() == DType::string ? read_strings(file, entry, tensor) : read_variants(file, entry, tensor);
}

}  // namespace

Extents extents_from_proto(const proto::TensorSliceProto& message) {
  Extents extents;
  for (const auto& extent : message.extent()) {
    extents.push_back(extent.has_length() ? Extent{extent.start(), extent.length()} : Extent());
  }
  return extents;
}

void extents_to_proto(const Extents& extents, proto::TensorSliceProto& message) {
  for (const Extent& extent : extents) {
    proto::TensorSliceProto::Extent& added = *message.add_extent();
    added.set_start(extent.start);
    if (extent.length != unknown) added.set_length(extent.length);
  }
}

class CheckpointReader::Bundle {
 public:
  /// A writer replaces the index before any shard that it names, so shards fit if it is unchanged once they are open.
  explicit Bundle(const std::string& prefix) : prefix_(prefix) {
    for (std::string bytes = read_file(index_path()), opened; opened != bytes || opened.empty();) {
      open(bytes);
      opened = std::exchange(bytes, read_file(index_path()));
    }
  }

  const SortedTable& index() const { return index_; }

  Entry entry(std::string_view name) const {
    const auto found = index_.find(name);
    if (name.empty() || found == index_.end()) throw NotFound("checkpoint '{}' has no tensor {:?}", prefix_, name);
    try {
      return parse_entry(found->second);
    } catch (const Error& error) {
      throw_damaged_index(error.message());
    }
  }

  /// Whether the entry's bytes are those of `tensor`. Comparing takes no memory, and is faster than loading.
  bool holds(const Entry& entry, const Tensor& tensor) const {
    const bool comparable = entry.slices.empty() && is_plain(tensor.dtype()) && entry.bytes == tensor.byte_size() &&
                            entry.spec == TensorSpec{tensor.dtype(), tensor.shape()};
    if (!comparable) return false;
    const InputFile& file = shard(entry.shard);
    ScratchBuffer buffer;
    for (size_t done = 0; done < entry.bytes; done += chunk_bytes) {
      const size_t count = std::min(chunk_bytes, entry.bytes - done);
      const std::span chunk(buffer.reserve(count), count);
      file.read(entry.offset + done, chunk);
      if (as_text(chunk) != as_text(tensor.bytes().subspan(done, count))) return false;
    }
    return true;
  }

  Tensor read(std::string_view name, const Entry& entry, ThreadPool& pool) const {
    return read(name, entry, slice_of(entry.spec.shape, Extents(entry.spec.shape.rank())), pool);
  }

  Tensor read(std::string_view name, const Entry& entry, const TensorSlice& wanted, ThreadPool& pool) const {
    std::vector<Piece> pieces = pieces_of(name, entry);
    std::erase_if(pieces, [&](const Piece& piece) { return !overlap(piece.slice, wanted); });
    if (pieces.size() == 1 && pieces[0].slice.start == wanted.start && pieces[0].slice.shape == wanted.shape) {
      return read_stored(name, pieces[0].entry, pool);
    }
    std::vector<TensorSlice> parts;
    for (const Piece& piece : pieces) {
      checked_shard(name, piece.entry);
      parts.push_back(*overlap(piece.slice, wanted));
    }
    check_tiling(parts, wanted, name, prefix_);
    Tensor tensor(entry.spec.dtype, wanted.shape);
    for (size_t i = 0; i < pieces.size(); ++i) {
      copy_part(parts[i], pieces[i].slice, read_stored(name, pieces[i].entry, pool), wanted, tensor);
    }
    return tensor;
  }

 private:
  struct Piece {
    TensorSlice slice;
    Entry entry;
  };

  std::string index_path() const { return prefix_ + ".index"; }

  void open(const std::string& index_bytes) {
    index_ = parse_sorted_table(index_bytes, index_path());
    const auto header = index_.find("");
    if (header == index_.end() || !parse_message(header->second, header_)) throw_damaged_index("it has no header");
    shards_.clear();
    try {
      for (int number = 0; number < std::min(header_.num_shards(), max_shards_opened_ahead); ++number) shard(number);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it matters only to whoever reads from that shard.
    }
  }

  [[noreturn]] void throw_damaged_index(std::string_view problem) const {
    throw DataLoss("'{}' is damaged ({}). Copy or save it again.", index_path(), problem);
  }

  std::vector<Piece> pieces_of(std::string_view name, const Entry& whole) const {
    const Shape& shape = whole.spec.shape;
    if (whole.slices.empty()) return {{slice_of(shape, Extents(shape.rank())), whole}};
    std::vector<Piece> pieces;
    for (const Extents& extents : whole.slices) {
      const Piece& piece = pieces.emplace_back(Piece{slice_of(shape, extents), entry(slice_key(name, extents))});
      if (piece.entry.spec != TensorSpec{whole.spec.dtype, piece.slice.shape}) {
        throw_damaged_index(fmt::format("a slice of '{}' has the wrong type or shape", name));
      }
    }
    return pieces;
  }

  const InputFile& shard(int number) const {
    if (number < 0 || number >= header_.num_shards()) throw_damaged_index(fmt::format("it has no shard {}", number));
    const std::scoped_lock lock(mutex_);
    if (const auto found = shards_.find(number); found != shards_.end()) return found->second;
    return shards_.try_emplace(number, shard_path(prefix_, number, header_.num_shards())).first->second;
  }

  /// The entry's file, once it is known to be large enough. No memory is taken on the word of the index alone.
  const InputFile& checked_shard(std::string_view name, const Entry& entry) const {
    const auto& [dtype, shape] = entry.spec;
    if (dtype == DType::resource) throw Unimplemented("Runnel cannot restore {} '{}'", dtype, name);
    const bool size_fits = is_plain(dtype) ? entry.bytes == checked_byte_size(dtype, shape)
                                           : std::cmp_greater_equal(entry.bytes, shape.size());
    if (!size_fits) throw_damaged_index(fmt::format("'{}' cannot take {} bytes", name, entry.bytes));
    const InputFile& file = shard(entry.shard);
    file.check_holds(entry.offset, entry.bytes);
    return file;
  }

  Tensor read_stored(std::string_view name, const Entry& entry, ThreadPool& pool) const {
    const auto& [dtype, shape] = entry.spec;
    const InputFile& file = checked_shard(name, entry);
    Tensor tensor(dtype, shape);
    try {
      if (masked_crc(read_elements(file, entry, tensor, pool)) != entry.checksum)
        throw DataLoss("it fails its checksum");
    } catch (const DataLoss& error) {
      throw DataLoss("'{}' is damaged at tensor '{}' ({}). Copy or save it again.", file.path(), name, error.message());
    }
    const bool is_big_endian = header_.endianness() == proto::BundleHeaderProto::BIG;
    if (is_plain(dtype)) normalize_elements(tensor, is_big_endian ? std::endian::big : std::endian::little);
    return tensor;
  }

  std::string prefix_;
  SortedTable index_;
  proto::BundleHeaderProto header_;
  mutable std::mutex mutex_;
  mutable std::map<int, InputFile> shards_;
};

CheckpointReader::CheckpointReader(const std::string& prefix) : bundle_(std::make_unique<Bundle>(prefix)) {}

CheckpointReader::~CheckpointReader() = default;

std::vector<std::string> CheckpointReader::names() const {
  std::vector<std::string> names;
  for (const auto& [key, value] : bundle_->index()) {
    // The header's key is empty, and that of a slice starts with a zero byte.
    if (!key.empty() && key[0] != '\0') names.push_back(key);
  }
  return names;
}

TensorSpec CheckpointReader::spec(std::string_view name) const { return bundle_->entry(name).spec; }

Tensor CheckpointReader::read(std::string_view name) const {
  return bundle_->read(name, bundle_->entry(name), ThreadPool::serial());
}

std::vector<Tensor> CheckpointReader::read_all(std::span<const std::string> names, ThreadPool& pool) const {
  std::vector<Entry> entries;
  std::vector<std::vector<size_t>> groups;  // The places of the names that have one checksum.
  std::map<uint32_t, size_t> group_of_checksum;
  uint64_t bytes = 0;
  for (const std::string& name : names) {
    const Entry& entry = entries.emplace_back(bundle_->entry(name));
    const auto [group, is_new] = group_of_checksum.try_emplace(entry.checksum, groups.size());
    if (is_new) groups.emplace_back();
    groups[group->second].push_back(entries.size() - 1);
    bytes += entry.bytes;
  }
  std::vector<Tensor> tensors(names.size());
  const auto read_group = [&](const std::vector<size_t>& group, ThreadPool& threads) {
    const Tensor& first = tensors[group[0]];
    for (const size_t i : group) {
      const bool is_same = first.valid() && bundle_->holds(entries[i], first);
      tensors[i] = is_same ? first : bundle_->read(names[i], entries[i], threads);
    }
  };
  // Large tensors are each shared between the threads, and the others dealt out whole.
  constexpr uint64_t large_bytes = 32 << 20;
  const auto large =
      std::ranges::stable_partition(groups, [&](const auto& group) { return entries[group[0]].bytes < large_bytes; });
  for (const std::vector<size_t>& group : large) read_group(group, pool);
  pool_for_file(bytes, pool).run(std::ssize(groups) - std::ssize(large), [&](int64_t i) {
    read_group(groups[i], ThreadPool::serial());
  });
  return tensors;
}

Tensor CheckpointReader::read(std::string_view name, const TensorSlice& slice) const {
  const Entry entry = bundle_->entry(name);
  if (slice.whole != entry.spec.shape) {
    throw InvalidArgument("'{}' was saved with shape {}, and the slice is of one of shape {}", name, entry.spec.shape,
                          slice.whole);
  }
  if (slice.start.size() != slice.shape.dims().size()) throw InvalidArgument("the slice needs a start for each axis");
  return bundle_->read(name, entry, slice_of(slice.whole, extents_of(slice)), ThreadPool::serial());
}

}  // namespace runnel
