#include "runnel/formats/element_files.h"

#include <snappy.h>

#include <algorithm>
#include <array>
#include <limits>

#include "runnel/formats/definitions.h"
#include "runnel/formats/raw_bytes.h"
#include "runnel/formats/tensor_bytes.h"
#include "runnel/formats/wire_fields.h"

namespace runnel {
namespace {

using Codec = ElementFormat::Codec;

/// In the order of `Codec`.
constexpr std::array<std::string_view, 4> codec_names{"", "ZLIB", "GZIP", "SNAPPY"};

/// TensorFlow's reader refuses a block of Snappy that gives more than this.
constexpr size_t block_bytes = size_t{1} << 18;

// The fields of CompressedElement and SnapshotTensorMetadata, of the components that they list, and of SnapshotRecord.
enum CompressedField : uint8_t { compressed_data = 1, compressed_component = 2, compressed_version = 3 };
enum ComponentField : uint8_t { component_dtype = 1, component_shape = 2, component_size = 3, component_sizes = 4 };
constexpr uint32_t snapshot_component = 1;

std::string snappy_compressed(std::string_view bytes) {
  if (bytes.size() > std::numeric_limits<uint32_t>::max()) {
    throw OutOfRange("an element of {} bytes is over Snappy's limit of 4 GB", bytes.size());
  }
  std::string compressed;
  snappy::Compress(bytes.data(), bytes.size(), &compressed);
  return compressed;
}

void append_uncompressed(std::string& bytes, std::string_view compressed) {
  // At best, three bytes stand for a copy of 64.
  constexpr size_t greatest_ratio = 22;
  size_t size = 0;
  if (snappy::GetUncompressedLength(compressed.data(), compressed.size(), &size) &&
      size / greatest_ratio <= compressed.size()) {
    bytes.resize(bytes.size() + size);
    if (snappy::RawUncompress(compressed.data(), compressed.size(), bytes.data() + bytes.size() - size)) return;
  }
  throw DataLoss("its Snappy data is damaged");
}

/// What is listed about one of the tensors whose bytes are compressed together.
struct Component {
  DType dtype = DType::invalid;
  Shape shape;
  /// One, or in a compressed element one for each string.
  std::vector<uint64_t> sizes;
};

Component parse_component(std::string_view message) {
  Component component;
  const auto add_packed_sizes = [&](std::string_view packed) {
    for (ByteReader reader(packed); !reader.rest().empty();) component.sizes.push_back(reader.varint());
  };
  FieldReader::for_each(message, "component", [&](FieldReader& field) {
    uint64_t number = 0;
    if (field.integer(component_dtype, number)) {
      component.dtype = dtype_from_number(static_cast<int>(number));
    } else if (field.integer(component_size, number) || field.integer(component_sizes, number)) {
      component.sizes.push_back(number);
    } else {
      return field.message(component_sizes, add_packed_sizes) ||
             field.message(component_shape, [&](std::string_view bytes) { component.shape = parse_shape(bytes); });
    }
    return true;
  });
  return component;
}

/// Plain elements are stored as they are, and any others as a message. Gives the number of bytes.
size_t append_whole(std::string& bytes, const Tensor& tensor) {
  const size_t start = bytes.size();
  if (is_plain(tensor.dtype())) {
    bytes += as_text(tensor.bytes());
  } else {
    bytes += serialize_tensor_as_content(tensor);
  }
  return bytes.size() - start;
}

Tensor take_whole(ByteReader& reader, const Component& component) {
  const std::string_view bytes = reader.take(component.sizes.empty() ? 0 : component.sizes[0]);
  if (!is_plain(component.dtype)) return parse_tensor(bytes);
  if (bytes.size() != checked_byte_size(component.dtype, component.shape)) {
    throw DataLoss("{} bytes do not make a {} tensor of shape {}", bytes.size(), component.dtype, component.shape);
  }
  Tensor tensor(component.dtype, component.shape);
  bytes.copy(static_cast<char*>(tensor.data()), bytes.size());
  normalize_elements(tensor, std::endian::little);
  return tensor;
}

Tensor take_strings(ByteReader& reader, const Component& component) {
  if (std::ssize(component.sizes) != component.shape.size()) {
    throw DataLoss("{} strings do not make a tensor of shape {}", component.sizes.size(), component.shape);
  }
  Tensor tensor(DType::string, component.shape);
  std::ranges::transform(component.sizes, tensor.values<std::string>().begin(),
                         [&](uint64_t size) { return reader.take(size); });
  return tensor;
}

/// Gives the bytes of each field that has this number.
std::vector<std::string_view> parts_of(std::string_view message, std::string_view type, uint32_t number) {
  std::vector<std::string_view> parts;
  FieldReader::for_each(message, type, [&](FieldReader& field) {
    return field.message(number, [&](std::string_view part) { parts.push_back(part); });
  });
  return parts;
}

uint32_t checksum_of(std::string_view bytes) { return masked_crc(crc32c(bytes)); }

}  // namespace

std::string compress_tensors(std::span<const Tensor> element) {
  std::string bytes;
  FieldWriter components;
  for (const Tensor& tensor : element) {
    std::string sizes;
    if (tensor.dtype() == DType::string) {
      for (const std::string& text : tensor.values<std::string>()) {
        bytes += text;
        append_varint(sizes, text.size());
      }
    } else {
      append_varint(sizes, append_whole(bytes, tensor));
    }
    components.message(compressed_component, FieldWriter()
                                                 .integer(component_dtype, static_cast<int64_t>(tensor.dtype()))
                                                 .message(component_shape, serialize_shape(tensor.shape()))
                                                 .text(component_sizes, sizes)
                                                 .take());
  }
  return FieldWriter().text(compressed_data, snappy_compressed(bytes)).take() + components.take();
}

std::vector<Tensor> uncompress_tensors(std::string_view message) try {
  std::string_view data;
  int64_t version = 0;
  std::vector<Component> components;
  const auto add_component = [&](std::string_view bytes) { components.push_back(parse_component(bytes)); };
  FieldReader::for_each(message, "CompressedElement", [&](FieldReader& field) {
    return field.text(compressed_data, data) || field.message(compressed_component, add_component) ||
           field.integer(compressed_version, version);
  });
  if (version != 0) throw Unimplemented("the compressed element is of version {}, which is unknown", version);
  std::string bytes;
  append_uncompressed(bytes, data);
  ByteReader reader(bytes);
  std::vector<Tensor> element;
  element.reserve(components.size());
  for (const Component& part : components) {
    element.push_back(part.dtype == DType::string ? take_strings(reader, part) : take_whole(reader, part));
  }
  return element;
} catch (const DataLoss& error) {
  throw InvalidArgument("the compressed element is damaged: {}", error.message());
}

ElementFormat ElementFormat::named(std::string_view compression, int64_t version) {
  if (version < 0 || version > latest) throw InvalidArgument("a snapshot's version is 0, 1 or 2, not {}", version);
  // TensorFlow compresses nothing for these two.
  if (compression == "NONE" || compression == "AUTO") compression = "";
  const auto* name = std::ranges::find(codec_names, compression);
  if (name == codec_names.end()) {
    throw InvalidArgument(R"(compression must be "", "GZIP", "ZLIB" or "SNAPPY", not {:?})", compression);
  }
  return {static_cast<Codec>(name - codec_names.begin()), version};
}

std::string ElementFormat::compression_name() const { return std::string(codec_names[static_cast<size_t>(codec)]); }

Compression ElementFormat::deflation() const {
  return codec == Codec::snappy ? Compression::none : compression_named(compression_name());
}

ElementWriter::ElementWriter(std::string path, ElementFormat format)
    : format_(format), file_(std::move(path), OutputFile::Mode::replace) {
  if (format.deflation() != Compression::none) deflater_.emplace(format.deflation());
}

void ElementWriter::write(std::span<const Tensor> element) {
  FieldWriter list;
  if (format_.version == ElementFormat::latest) {
    for (const Tensor& tensor : element) add_record(serialize_tensor_as_content(tensor));
  } else if (format_.compresses_each()) {
    std::string bytes;
    for (const Tensor& tensor : element) {
      list.message(snapshot_component, FieldWriter()
                                           .message(component_shape, serialize_shape(tensor.shape()))
                                           .integer(component_size, static_cast<int64_t>(append_whole(bytes, tensor)))
                                           .take());
    }
    add_record(list.take());
    add_record(snappy_compressed(bytes));
  } else {
    for (const Tensor& tensor : element) list.message(snapshot_component, serialize_tensor_as_content(tensor));
    add_record(list.take());
  }
  if (pending_.size() >= block_bytes / 2) send_pending(Deflater::Then::go_on);
}

void ElementWriter::close() {
  send_pending(Deflater::Then::finish);
  file_.close();
}

void ElementWriter::add_record(std::string_view record) {
  const bool has_checksums = format_.version == ElementFormat::latest;
  const size_t start = pending_.size();
  append_little_endian(pending_, uint64_t{record.size()});
  if (has_checksums) append_little_endian(pending_, checksum_of(std::string_view(pending_).substr(start)));
  pending_ += record;
  if (has_checksums) append_little_endian(pending_, checksum_of(record));
}

void ElementWriter::send_pending(Deflater::Then then) {
  if (deflater_) {
    deflater_->deflate(pending_, then, [&](std::string_view compressed) { file_.write(compressed); });
  } else if (format_.has_snappy_blocks()) {
    for (size_t start = 0; start < pending_.size(); start += block_bytes) {
      const std::string block = snappy_compressed(std::string_view(pending_).substr(start, block_bytes));
      std::string big_endian_size;
      append_little_endian(big_endian_size, __builtin_bswap32(static_cast<uint32_t>(block.size())));
      file_.write(big_endian_size);
      file_.write(block);
    }
  } else {
    file_.write(pending_);
  }
  sent_ += pending_.size();
  pending_.clear();
}

ElementReader::ElementReader(std::string path, ElementFormat format, std::vector<DType> types)
    : format_(format), types_(std::move(types)), stream_(std::move(path), format.deflation()) {}

bool ElementReader::next(std::vector<Tensor>& element) {
  const uint64_t start = offset_;
  try {
    if (peek(1).empty()) return false;
    read_element(element);
    return true;
  } catch (const Error& error) {
    if (error.code() != Code::data_loss && error.code() != Code::invalid_argument) throw;
    const std::string advice = start == 0 ? fmt::format(" Is its compression {:?}?", format_.compression_name()) : "";
    throw DataLoss("cannot read the element at offset {} of '{}': {}.{}", start, stream_.file().path(), error.message(),
                   advice);
  }
}

void ElementReader::advance_to(uint64_t target) {
  if (!format_.has_snappy_blocks()) {
    stream_.seek(target);
    offset_ = target;
  }
  while (offset_ < target) take(std::min<uint64_t>(target - offset_, block_bytes));
}

void ElementReader::read_element(std::vector<Tensor>& element) {
  element.reserve(types_.size());
  if (format_.version == ElementFormat::latest) {
    while (element.size() < types_.size()) element.push_back(parse_tensor(take_record()));
    return;
  }
  const std::vector<std::string_view> parts = parts_of(take_record(), "snapshot record", snapshot_component);
  if (parts.size() != types_.size()) throw DataLoss("it has {} components, not {}", parts.size(), types_.size());
  if (!format_.compresses_each()) {
    for (const std::string_view part : parts) element.push_back(parse_tensor(part));
    return;
  }
  std::vector<Component> components(parts.size());
  std::ranges::transform(parts, components.begin(), parse_component);
  std::string bytes;
  append_uncompressed(bytes, take_record());
  ByteReader reader(bytes);
  for (size_t i = 0; i < components.size(); ++i) {
    components[i].dtype = types_[i];
    element.push_back(take_whole(reader, components[i]));
  }
}

std::string_view ElementReader::take_record() {
  const size_t checksum_size = format_.version == ElementFormat::latest ? sizeof(uint32_t) : 0;
  const auto take_checked = [&](uint64_t count) {
    if (count > std::numeric_limits<uint64_t>::max() - checksum_size) throw DataLoss("it is cut off");
    const std::string_view bytes = take(count + checksum_size);
    if (checksum_size > 0 &&
        ByteReader(bytes.substr(count)).little_endian<uint32_t>() != checksum_of(bytes.substr(0, count))) {
      throw DataLoss("it fails its checksum");
    }
    return bytes.substr(0, count);
  };
  return take_checked(ByteReader(take_checked(sizeof(uint64_t))).little_endian<uint64_t>());
}

std::string_view ElementReader::peek(uint64_t count) {
  if (!format_.has_snappy_blocks()) return stream_.peek(count);
  while (unpacked_.size() - unpacked_start_ < count && add_snappy_block()) {
  }
  return std::string_view(unpacked_).substr(unpacked_start_);
}

std::string_view ElementReader::take(uint64_t count) {
  const std::string_view bytes = peek(count);
  if (bytes.size() < count) throw DataLoss("it is cut off");
  if (format_.has_snappy_blocks()) {
    unpacked_start_ += count;
  } else {
    stream_.consume(count);
  }
  offset_ += count;
  return bytes.substr(0, count);
}

bool ElementReader::add_snappy_block() {
  const std::string_view start = stream_.peek(sizeof(uint32_t));
  if (start.empty()) return false;
  const uint64_t size = sizeof(uint32_t) + __builtin_bswap32(ByteReader(start).little_endian<uint32_t>());
  const std::string_view block = stream_.peek(size);
  if (block.size() < size) throw DataLoss("it is cut off");
  unpacked_.erase(0, std::exchange(unpacked_start_, 0));
  append_uncompressed(unpacked_, block.substr(sizeof(uint32_t), size - sizeof(uint32_t)));
  stream_.consume(size);
  return true;
}

}  // namespace runnel
