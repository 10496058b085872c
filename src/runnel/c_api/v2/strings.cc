// Since TensorFlow 2.4, a tensor of strings is an array of `TF_TString`.

#include <algorithm>
#include <atomic>
#include <cstring>
#include <memory>
#include <new>

#include "runnel/base/string_writing.h"
#include "runnel/c_api/string_layout.h"
#include "runnel/c_api/v2/tstring_text.h"
#include "runnel/tensor/spare_strings.h"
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

/// The strings of a tensor that the client has deleted. The next fetch overwrites them, since allocating each costs
/// more than most ops do, and several times more on a thread other than the one that freed it.
struct SpareText {
  ~SpareText() {
    for (TF_TString& string : strings) free_text(string);
  }

  Tensor encoded;
  std::span<TF_TString> strings;  // Those that still own their text.
};

std::unique_ptr<SpareText> exchange_spare(std::unique_ptr<SpareText> spare) {
  static constinit std::atomic<SpareText*> kept = nullptr;
  return std::unique_ptr<SpareText>(kept.exchange(spare.release()));
}

bool is_worth_keeping(std::span<const TF_TString> strings) {
  if (strings.size() < min_spare_strings) return false;
  size_t owned = 0;
  bool has_long_text = false;
  for (const TF_TString& string : strings) {
    const size_t room = owned_capacity(string);
    owned += room;
    has_long_text |= room > 0 && text_of(string).size() > tstring_small_capacity;
  }
  return has_long_text && owned + strings.size_bytes() <= max_spare_string_bytes;
}

/// `old` gives up what it owns. Returns false, and leaves `string` empty, if there is no memory.
bool encode_string(const std::string& text, TF_TString& old, TF_TString& string) {
  const size_t size = text.size();
  // Even short text takes over a little memory: where lengths are mixed, the next fetch may need it.
  if (const size_t room = owned_capacity(old);
      room > 0 && size <= room && room / 4 <= std::max(size, short_string_room)) {
    string.u.large = {.size = tagged_size(size, TF_TSTR_LARGE), .cap = room, .ptr = old.u.large.ptr};
    std::memcpy(string.u.large.ptr, text.c_str(), size + 1);
    return true;
  }
  free_text(old);
  if (size > short_string_bytes) return construct_copy(string, text);
  string.u.smll.size = static_cast<uint8_t>(tagged_size(size, TF_TSTR_SMALL));
  std::memcpy(string.u.smll.str, text.c_str(), short_string_room);
  return true;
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

void release_strings(Tensor& encoded, int64_t count) noexcept {
  const std::span<TF_TString> strings = strings_in(encoded.bytes(), count);
  if (auto* spare = is_worth_keeping(strings) ? new (std::nothrow) SpareText{encoded, strings} : nullptr) {
    exchange_spare(std::unique_ptr<SpareText>(spare));
  } else {
    for (TF_TString& string : strings) free_text(string);
  }
}

void free_released_strings() noexcept { exchange_spare(nullptr); }

// Views of `strings` would save the copy. But clients compile in TensorFlow's `TF_TString_Assign` and
// `TF_TString_Move`, which make a view of a view, and may use what those gave after the tensor is deleted.
Tensor encode_strings(std::span<const std::string> strings, ThreadPool& pool) {
  const int64_t count = std::ssize(strings);
  Tensor encoded(DType::uint8, {count * int64_t{sizeof(TF_TString)}});
  if (count == 0) return encoded;
  TF_TString* const cells = strings_in(encoded.bytes(), count).data();
  const std::unique_ptr<SpareText> spare = strings.size() < min_spare_strings ? nullptr : exchange_spare(nullptr);
  const std::span<TF_TString> old =
      spare ? spare->strings.first(std::min(strings.size(), spare->strings.size())) : std::span<TF_TString>();
  if (spare) spare->strings = spare->strings.subspan(old.size());
  std::atomic<bool> has_failed = false;
  const int64_t cycles = 10 + std::ssize(strings[count / 2]) / 4;
  pool.for_ranges(count, cycles, [&has_failed, cells, old, strings](int64_t first, int64_t last) {
    TF_TString none{};
    for (int64_t i = first; i < last; ++i) {
      if (!encode_string(strings[i], i < std::ssize(old) ? old[i] : none, cells[i])) has_failed = true;
    }
  });
  if (has_failed) {
    release_strings(encoded, count);
    throw std::bad_alloc();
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
