// Clients compile this layout in, and allocate and free strings themselves, so it and the use of malloc are fixed.

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "runnel/c_api/v2/tstring_text.h"

namespace {

static_assert(sizeof(TF_TString) == 24);

constexpr int type_bits = runnel::tstring_type_bits;
constexpr size_t small_capacity = sizeof(TF_TString{}.u.smll.str) - 1;  // Owned text ends in a zero byte.

size_t tagged(size_t size, TF_TString_Type type) { return size << type_bits | type; }

}  // namespace

void TF_StringInit(TF_TString* string) { string->u.large = {}; }

void TF_StringCopy(TF_TString* string, const char* bytes, size_t size) {
  TF_TString copy;  // The bytes may be the string's own.
  TF_StringInit(&copy);
  if (size <= small_capacity) {
    copy.u.smll.size = static_cast<uint8_t>(tagged(size, TF_TSTR_SMALL));
    std::copy_n(bytes, size, copy.u.smll.str);
  } else if (size < std::numeric_limits<size_t>::max() >> type_bits) {
    if (char* owned = static_cast<char*>(std::malloc(size + 1))) {
      *std::copy_n(bytes, size, owned) = '\0';
      copy.u.large = {.size = tagged(size, TF_TSTR_LARGE), .cap = size, .ptr = owned};
    }
  }
  TF_StringDealloc(string);
  *string = copy;
}

void TF_StringAssignView(TF_TString* string, const char* bytes, size_t size) {
  TF_StringDealloc(string);
  string->u.view = {.size = tagged(size, TF_TSTR_VIEW), .ptr = bytes};
}

void TF_StringDealloc(TF_TString* string) {
  if (TF_StringGetType(string) == TF_TSTR_LARGE) std::free(string->u.large.ptr);
  TF_StringInit(string);
}

const char* TF_StringGetDataPointer(const TF_TString* string) { return runnel::text_of(*string).data(); }

size_t TF_StringGetSize(const TF_TString* string) { return runnel::text_of(*string).size(); }

size_t TF_StringGetCapacity(const TF_TString* string) {
  const TF_TString_Type type = TF_StringGetType(string);
  if (type == TF_TSTR_SMALL) return small_capacity;
  return type == TF_TSTR_LARGE ? string->u.large.cap : 0;
}

TF_TString_Type TF_StringGetType(const TF_TString* string) {
  return static_cast<TF_TString_Type>(string->u.smll.size & TF_TSTR_TYPE_MASK);
}
