// Before TensorFlow 2.4, a tensor of strings was a table of offsets and then each string, with its length first.

#include <algorithm>

#include "runnel/c_api/handles.h"
#include "runnel/c_api/string_layout.h"
#include "runnel/formats/raw_bytes.h"

namespace runnel {
namespace {

using Offset = uint64_t;

std::string length_prefix(size_t length) {
  std::string prefix;
  append_varint(prefix, length);
  return prefix;
}

/// The text of the string that starts `offset` bytes into `encoded`.
std::string_view string_at(std::string_view encoded, Offset offset) try {
  ByteReader reader(encoded);
  reader.take(offset);
  return reader.take(reader.varint());
} catch (const DataLoss& error) {
  throw InvalidArgument("the string at offset {} of {} bytes is not encoded as TF_StringEncode does it: {}", offset,
                        encoded.size(), error.message());
}

}  // namespace

// Clients wrap any bytes as such a tensor, and hear of a bad encoding only when the tensor is used.
void check_string_room(size_t, int64_t) {}
// Zeros are a table in which each string is the same empty one.
void initialize_strings(std::span<std::byte> bytes, int64_t) { std::ranges::fill(bytes, std::byte{0}); }
void release_strings(Tensor&, int64_t) noexcept {}
void free_released_strings() noexcept {}

Tensor encode_strings(std::span<const std::string> strings, ThreadPool& /*pool*/) {
  std::string table;
  size_t data_size = 0;
  for (const std::string& text : strings) {
    append_little_endian<Offset>(table, data_size);
    data_size += TF_StringEncodedSize(text.size());
  }
  Tensor encoded(DType::uint8, {static_cast<int64_t>(table.size() + data_size)});
  char* next = std::ranges::copy(table, static_cast<char*>(encoded.data())).out;
  for (const std::string& text : strings) next += TF_StringEncode(text.data(), text.size(), next, data_size, nullptr);
  return encoded;
}

Tensor decode_strings(std::span<const std::byte> bytes, const Shape& shape, ThreadPool& /*pool*/, Tensor strings) {
  const auto count = static_cast<size_t>(shape.size());
  if (bytes.size() / sizeof(Offset) < count) {
    throw InvalidArgument("{} bytes cannot hold the offsets of {} strings", bytes.size(), count);
  }
  ByteReader table(as_text(bytes));
  const std::string_view data = as_text(bytes).substr(count * sizeof(Offset));
  if (!strings.valid()) strings = Tensor(DType::string, shape);
  for (std::string& text : strings.values<std::string>()) text = string_at(data, table.little_endian<Offset>());
  return strings;
}

}  // namespace runnel

using namespace runnel;

const char* TF_Version() { return "1.15.5-runnel"; }

size_t TF_StringEncodedSize(size_t length) { return length_prefix(length).size() + length; }

size_t TF_StringEncode(const char* text, size_t length, char* encoded, size_t room, TF_Status* status) {
  return with_status(status, [&] {
    const std::string prefix = length_prefix(length);
    if (length > room || prefix.size() > room - length) {
      throw InvalidArgument("{} bytes are too few to encode a string of {}. TF_StringEncodedSize gives how many.", room,
                            length);
    }
    std::ranges::copy(bytes_of(text, length), std::ranges::copy(prefix, &not_null(encoded, "the result")).out);
    return prefix.size() + length;
  });
}

size_t TF_StringDecode(const char* encoded, size_t room, const char** text, size_t* length, TF_Status* status) {
  return with_status(status, [&] {
    const std::string_view found = string_at(bytes_of(encoded, room), 0);
    not_null(text, "the result") = found.data();
    not_null(length, "the length") = found.size();
    return static_cast<size_t>(found.data() - encoded) + found.size();
  });
}
