#pragma once

#include <string_view>

#include "tensorflow/c/tf_tstring.h"

namespace runnel {

/// A size is stored above the bits that give the string's type.
inline constexpr int tstring_type_bits = 2;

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

}  // namespace runnel
