// Since TensorFlow 2.4, a tensor of strings is an array of `TF_TString`.

#include "runnel/base/string_writing.h"
#include "runnel/c_api/string_layout.h"
#include "runnel/c_api/v2/tstring_text.h"
#include "tensorflow/c/c_api.h"

namespace runnel {
namespace {

std::span<TF_TString> strings_in(std::span<std::byte> bytes, int64_t count) {
  return {reinterpret_cast<TF_TString*>(bytes.data()), static_cast<size_t>(count)};
}

void decode_string(const TF_TString& string, std::string& text) {
  const std::string_view given = text_of(string);
  if (given.data() == string.u.smll.str && given.size() <= short_string_bytes) {
    assign_short_text(text, given.data(), given.size());
  } else {
    assign_text(text, given);
  }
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
    if (text_of(*next++).size() != text.size()) {
      release_strings(encoded.bytes(), count);
      throw std::bad_alloc();
    }
  }
  return encoded;
}

Tensor decode_strings(std::span<const std::byte> bytes, const Shape& shape, ThreadPool& pool, Tensor strings) {
  if (!strings.valid()) strings = Tensor(DType::string, shape);
  if (strings.size() == 0) return strings;
  const auto* given = reinterpret_cast<const TF_TString*>(bytes.data());
  std::string* texts = strings.values<std::string>().data();
  const int64_t cycles = 10 + std::ssize(text_of(given[strings.size() / 2])) / 4;
  // Each thread then also has in its cache the strings that it will get in the run's first loop.
  pool.for_ranges(strings.size(), cycles, [=](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) decode_string(given[i], texts[i]);
  });
  return strings;
}

}  // namespace runnel

const char* TF_Version() { return "2.19.1-runnel"; }
