// Clients compile this layout in, and allocate and free strings themselves, so it and the use of malloc are fixed.

#include "runnel/c_api/v2/tstring_text.h"

static_assert(sizeof(TF_TString) == 24);

void TF_StringInit(TF_TString* string) { string->u.large = {}; }

void TF_StringCopy(TF_TString* string, const char* bytes, size_t size) {
  TF_TString copy;  // The bytes may be the string's own.
  runnel::construct_copy(copy, {bytes, size});
  TF_StringDealloc(string);
  *string = copy;
}

void TF_StringAssignView(TF_TString* string, const char* bytes, size_t size) {
  TF_StringDealloc(string);
  string->u.view = {.size = runnel::tagged_size(size, TF_TSTR_VIEW), .ptr = bytes};
}

void TF_StringDealloc(TF_TString* string) {
  runnel::free_text(*string);
  TF_StringInit(string);
}

const char* TF_StringGetDataPointer(const TF_TString* string) { return runnel::text_of(*string).data(); }

size_t TF_StringGetSize(const TF_TString* string) { return runnel::text_of(*string).size(); }

size_t TF_StringGetCapacity(const TF_TString* string) {
  return TF_StringGetType(string) == TF_TSTR_SMALL ? runnel::tstring_small_capacity : runnel::owned_capacity(*string);
}

TF_TString_Type TF_StringGetType(const TF_TString* string) {
  return static_cast<TF_TString_Type>(string->u.smll.size & TF_TSTR_TYPE_MASK);
}
