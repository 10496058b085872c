#pragma once

#include <cstdint>
#include <cstdlib>
#include <string_view>

#include "runnel/base/string_writing.h"
#include "tensorflow/c/tf_tstring.h"

namespace runnel {

/// A size is stored above the bits that give the string's type.
inline constexpr int tstring_type_bits = 2;

inline constexpr size_t tstring_small_capacity =
    sizeof(TF_TString{}.u.smll.str) - 1;  // Owned text ends in a zero byte.

inline size_t tagged_size(size_t size, TF_TString_Type type) { return size << tstring_type_bits | type; }

inline std::string_view text_of(const TF_TString& string) {
  switch (string.u.smll.size & TF_TSTR_TYPE_MASK) {
    case TF_TSTR_SMALL:
      return {string.u.smll.str, size_t{string.u.smll.size} >> tstring_type_bits};
    case TF_TSTR_LARGE:
      return {string.u.large.ptr, string.u.large.size >> tstring_type_bits};
    case TF_TSTR_OFFSET:
      return {reinterpret_cast<const char*>(&string) + string.u.offset.offset,
              string.u.offset.size >> tstring_type_bits};
    default:
      return {string.u.view.ptr, string.u.view.size >> tstring_type_bits};
  }
}

/// `string` need not have been initialized. Returns false, and leaves it empty, if there is no memory.
inline bool construct_copy(TF_TString& string, std::string_view text) {
  string.u.large = {};
  if (text.size() <= tstring_small_capacity) {
    string.u.smll.size = static_cast<uint8_t>(tagged_size(text.size(), TF_TSTR_SMALL));
    put_text(string.u.smll.str, text);
    return true;
  }
  if (text.size() >= SIZE_MAX >> tstring_type_bits) return false;
  char* const owned = static_cast<char*>(std::malloc(text.size() + 1));
  if (!owned) return false;
  *put_text(owned, text) = '\0';
  string.u.large = {.size = tagged_size(text.size(), TF_TSTR_LARGE), .cap = text.size(), .ptr = owned};
  return true;
}

inline size_t owned_capacity(const TF_TString& string) {
  return (string.u.smll.size & TF_TSTR_TYPE_MASK) == TF_TSTR_LARGE ? string.u.large.cap : 0;
}

/// It must be initialized again before it is used.
inline void free_text(TF_TString& string) {
  if ((string.u.smll.size & TF_TSTR_TYPE_MASK) == TF_TSTR_LARGE) std::free(string.u.large.ptr);
}

}  // namespace runnel
