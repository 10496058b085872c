// Since TensorFlow 2.4, a tensor of strings is an array of `TF_TString`.

#include "runnel/c_api/string_layout.h"
#include "tensorflow/c/c_api.h"

namespace runnel {
namespace {

std::span<TF_TString> strings_in(std::span<std::byte> bytes, int64_t count) {
  return {reinterpret_cast<TF_TString*>(bytes.data()), static_cast<size_t>(count)};
}

}  // namespace

void check_string_room(size_t length, int64_t count) {
  if (length / sizeof(TF_TString) < static_cast<size_t>(count)) {
    throw InvalidArgument("{} bytes cannot hold {} TF_TStrings", length, count);
  }
}

void initialize_strings(std::span<std::byte> bytes, int64_t count) {
  for (TF_TString& string : strings_in(bytes, count)) TF_StringInit(&string);
}

void release_strings(std::span<std::byte> bytes, int64_t count) noexcept {
  for (TF_TString& string : strings_in(bytes, count)) TF_StringDealloc(&string);
}

Tensor encode_strings(std::span<const std::string> strings) {
  const int64_t count = std::ssize(strings);
  Tensor encoded(DType::uint8, {count * int64_t{sizeof(TF_TString)}});
  initialize_strings(encoded.bytes(), count);
  TF_TString* next = strings_in(encoded.bytes(), count).data();
  for (const std::string& text : strings) {
    TF_StringCopy(next, text.data(), text.size());
    if (TF_StringGetSize(next++) != text.size()) {
      release_strings(encoded.bytes(), count);
      throw std::bad_alloc();
    }
  }
  return encoded;
}

Tensor decode_strings(std::span<const std::byte> bytes, const Shape& shape) {
  Tensor strings(DType::string, shape);
  const auto* next = reinterpret_cast<const TF_TString*>(bytes.data());
  for (std::string& text : strings.values<std::string>()) {
    text.assign(TF_StringGetDataPointer(next), TF_StringGetSize(next));
    ++next;
  }
  return strings;
}

}  // namespace runnel

const char* TF_Version() { return "2.19.1-runnel"; }
