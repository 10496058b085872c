#include "runnel/formats/checkpoint_writer.h"

#include <cstdio>
#include <deque>
#include <filesystem>
#include <map>
#include <vector>

#include "runnel/base/file.h"
#include "runnel/base/folders.h"
#include "runnel/base/output_file.h"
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

using Entry = proto::BundleEntryProto;

class Index {
 public:
  /// Two entries may have one key only if each lists some slices of the same tensor.
  Entry& add(const std::string& key, Entry entry) {
    if (key.empty()) throw InvalidArgument("a tensor in a checkpoint needs a name");
    const auto [place, is_new] = entries_.try_emplace(key);
    if (is_new) return place->second = std::move(entry);
    Entry& earlier = place->second;
    if (earlier.slices().empty() || entry.slices().empty()) throw InvalidArgument("{:?} is saved twice", key);
    if (earlier.dtype() != entry.dtype() || shape_from_proto(earlier.shape()) != shape_from_proto(entry.shape())) {
      throw InvalidArgument("the slices of {:?} disagree about its type or shape", key);
    }
    earlier.mutable_slices()->MergeFrom(entry.slices());
    return earlier;
  }

  void publish(const std::string& prefix, std::span<const std::string> shards) const {
    publish_checkpoint(prefix, shards, [&](int shard_count) { return serialize(shard_count); });
  }

 private:
  std::string serialize(int shard_count) const {
    proto::BundleHeaderProto header;
    header.set_num_shards(shard_count);
    SortedTable table{{"", serialize_message(header)}};
    for (const auto& [key, entry] : entries_) table.emplace_hint(table.end(), key, serialize_message(entry));
    return serialize_sorted_table(table);
  }

  std::map<std::string, Entry> entries_;
};

Entry describe(DType dtype, const Shape& shape) {
  Entry entry;
  entry.set_dtype(dtype_to_proto(dtype));
  shape_to_proto(shape, *entry.mutable_shape());
  return entry;
}

/// Appends the lengths, their checksum and the text, and gives the CRC of them all.
uint32_t append_strings(std::string& data, std::span<const std::string> strings) {
  uint32_t crc = 0;
  for (const std::string& text : strings) {
    append_varint(data, text.size());
    crc = crc32c_of_length(text.size(), crc);
  }
  const size_t after_lengths = data.size();
  append_little_endian(data, masked_crc(crc));
  for (const std::string& text : strings) data += text;
  return crc32c(std::string_view(data).substr(after_lengths), crc);
}

uint32_t append_variants(std::string& data, std::span<const Variant> variants) {
  uint32_t crc = 0;
  for (const Variant& variant : variants) {
    const std::string message = serialize_variant(variant);
    append_varint(data, message.size());
    data += message;
    crc = crc32c_of_variant(message, crc);
    append_little_endian(data, masked_crc(crc));
    crc = crc32c(std::string_view(data).substr(data.size() - sizeof(crc)), crc);
  }
  return crc;
}

/// The contents of a shard. Plain elements are written from their tensors, with no copy.
class Shard {
 public:
  /// The entry has its checksum once the shard has been written.
  void add(const SavedTensor& tensor, Entry& entry) {
    const Tensor& value = tensor.value;
    if (is_plain(value.dtype())) {
      unchecked_.emplace_back(parts_.emplace_back(as_text(value.bytes())), &entry);
    } else if (value.dtype() == DType::string || value.dtype() == DType::variant) {
      std::string& data = encoded_.emplace_back();
      entry.set_crc32c(masked_crc(value.dtype() == DType::string ? append_strings(data, value.values<std::string>())
                                                                 : append_variants(data, value.values<Variant>())));
      parts_.push_back(data);
    } else {
      throw Unimplemented("Runnel cannot save {} '{}'", value.dtype(), tensor.name);
    }
    entry.set_offset(bytes_);
    entry.set_size(std::ssize(parts_.back()));
    bytes_ += entry.size();
  }

  /// A file takes one writer at a time, so a second thread can help only with the checksums.
  void write(const std::string& path, ThreadPool& pool) const {
    OutputFile file(path, OutputFile::Mode::replace);
    pool_for_file(bytes_, pool).run(2, [&](int64_t task) {
      if (task == 0) return file.write_whole(parts_);
      for (const auto& [bytes, entry] : unchecked_) entry->set_crc32c(masked_crc(crc32c(bytes)));
    });
    file.close();
  }

 private:
  std::vector<std::string_view> parts_;
  std::deque<std::string> encoded_;
  std::vector<std::pair<std::string_view, Entry*>> unchecked_;
  int64_t bytes_ = 0;
};

/// Lists a slice under its tensor's name, and gives the key for its elements.
std::string list_slice(Index& index, const SavedTensor& tensor, const TensorSlice& slice) {
  Entry whole = describe(tensor.value.dtype(), slice.whole);
  const Extents extents = extents_of(slice);
  extents_to_proto(extents, *whole.add_slices());
  index.add(tensor.name, std::move(whole));
  return slice_key(tensor.name, extents);
}

/// Adds a checkpoint's entries to `index`, and the paths of its shards to `shards`.
void absorb(const std::string& prefix, Index& index, std::vector<std::string>& shards) {
  SortedTable table = read_sorted_table(prefix + ".index");
  proto::BundleHeaderProto header;
  if (!parse_message(table[""], header)) throw DataLoss("the header of '{}.index' is damaged", prefix);
  if (header.endianness() != proto::BundleHeaderProto::LITTLE) throw Unimplemented("'{}' is big-endian", prefix);
  table.erase("");
  const int first_shard = static_cast<int>(shards.size());
  for (int shard = 0; shard < header.num_shards(); ++shard) {
    shards.push_back(InputFile(shard_path(prefix, shard, header.num_shards())).path());
  }
  for (const auto& [key, bytes] : table) {
    Entry entry;
    if (!parse_message(bytes, entry) || entry.shard_id() < 0 || entry.shard_id() >= header.num_shards()) {
      throw DataLoss("entry {:?} of '{}.index' is damaged", key, prefix);
    }
    if (entry.slices().empty()) entry.set_shard_id(first_shard + entry.shard_id());
    index.add(key, std::move(entry));
  }
}

}  // namespace

void check_slice_fits(const SavedTensor& tensor) {
  if (tensor.slice && tensor.slice->shape != tensor.value.shape()) {
    throw InvalidArgument("the slice of '{}' has shape {}, but its value has shape {}", tensor.name,
                          tensor.slice->shape, tensor.value.shape());
  }
}

void write_checkpoint(const std::string& prefix, std::span<const SavedTensor> tensors, ThreadPool& pool) {
  Index index;
  Shard contents;
  for (const SavedTensor& tensor : tensors) {
    check_slice_fits(tensor);
    const bool is_part = tensor.slice && tensor.slice->shape != tensor.slice->whole;
    const std::string key = is_part ? list_slice(index, tensor, *tensor.slice) : tensor.name;
    contents.add(tensor, index.add(key, describe(tensor.value.dtype(), tensor.value.shape())));
  }
  create_folder_of(prefix);
  const std::string shard = scratch_path(prefix);
  contents.write(shard, pool);
  try {
    index.publish(prefix, {&shard, 1});
  } catch (...) {
    std::remove(shard.c_str());
    throw;
  }
}

void merge_checkpoints(std::span<const std::string> prefixes, const std::string& merged_prefix) {
  Index index;
  std::vector<std::string> shards;
  for (const std::string& prefix : prefixes) absorb(prefix, index, shards);
  create_folder_of(merged_prefix);
  index.publish(merged_prefix, shards);
  for (const std::string& prefix : prefixes) {
    // The merged checkpoint may be one of the parts, under any spelling of its name.
    std::error_code problem;
    if (!std::filesystem::equivalent(prefix + ".index", merged_prefix + ".index", problem)) {
      std::remove((prefix + ".index").c_str());
    }
  }
}

}  // namespace runnel
