/* The elements of string tensors in TensorFlow's C API, as Runnel implements it. */

/* Clients test for this name to learn that strings have the layout below. */
#ifndef TENSORFLOW_C_TF_TSTRING_H_
#define TENSORFLOW_C_TF_TSTRING_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Where a string's bytes are. It is the low two bits of the first byte, and the size is in the bits above them. */
typedef enum TF_TString_Type {
  TF_TSTR_SMALL = 0,  /* In the string itself. */
  TF_TSTR_LARGE = 1,  /* In memory from malloc, which the string owns. */
  TF_TSTR_OFFSET = 2, /* At a distance from the string itself. */
  TF_TSTR_VIEW = 3,   /* In memory that someone else owns. */
  TF_TSTR_TYPE_MASK = 3
} TF_TString_Type;

/* 24 bytes. All zeros are an empty string. */
typedef struct TF_TString {
  union {
    struct {
      uint8_t size;
      char str[23];
    } smll;
    struct {
      size_t size;
      size_t cap;
      char* ptr;
    } large;
    struct {
      uint32_t size;
      uint32_t offset;
      uint32_t count;
    } offset;
    struct {
      size_t size;
      const char* ptr;
    } view;
  } u;
} TF_TString;

/* Makes uninitialised memory an empty string. */
void TF_StringInit(TF_TString* string);
/* Leaves the string empty if there is no memory for the copy. */
void TF_StringCopy(TF_TString* string, const char* bytes, size_t size);
/* The bytes must outlive the string's use. */
void TF_StringAssignView(TF_TString* string, const char* bytes, size_t size);
/* Frees what the string owns, and leaves it empty. */
void TF_StringDealloc(TF_TString* string);
const char* TF_StringGetDataPointer(const TF_TString* string);
size_t TF_StringGetSize(const TF_TString* string);
size_t TF_StringGetCapacity(const TF_TString* string);
TF_TString_Type TF_StringGetType(const TF_TString* string);

/* The names under which TensorFlow's headers have these as inline functions. */
static inline void TF_TString_Init(TF_TString* string) { TF_StringInit(string); }
static inline void TF_TString_Copy(TF_TString* string, const char* bytes, size_t size) {
  TF_StringCopy(string, bytes, size);
}
static inline void TF_TString_Dealloc(TF_TString* string) { TF_StringDealloc(string); }
static inline const char* TF_TString_GetDataPointer(const TF_TString* string) {
  return TF_StringGetDataPointer(string);
}
static inline size_t TF_TString_GetSize(const TF_TString* string) { return TF_StringGetSize(string); }

#ifdef __cplusplus
}
#endif

#endif
