// Statuses and buffers.

#include <cstdlib>

#include "runnel/c_api/handles.h"

namespace runnel {
namespace {

void set_status(TF_Status& status, TF_Code code, std::string_view message) noexcept {
  status.code = code;
  try {
    status.message = code == TF_OK ? "" : message;
  } catch (const std::bad_alloc&) {
    status.message.clear();
  }
}

}  // namespace

void set_status_from_exception(TF_Status* status) noexcept {
  if (!status) return;
  try {
    rethrow_with_context("");
  } catch (const Error& error) {
    set_status(*status, static_cast<TF_Code>(error.code()), error.message());
  } catch (...) {
    set_status(*status, TF_UNKNOWN, "an error could not be described");
  }
}

void fill_buffer(TF_Buffer& buffer, std::string_view bytes) {
  if (buffer.data) throw InvalidArgument("the buffer for the result must be empty. Get one from TF_NewBuffer.");
  char* copy = static_cast<char*>(std::malloc(bytes.size() + 1));  // Asking for no bytes may give null.
  if (!copy) throw std::bad_alloc();
  bytes.copy(copy, bytes.size());
  buffer = {.data = copy, .length = bytes.size(), .data_deallocator = [](void* data, size_t) { std::free(data); }};
}

TF_Buffer* new_buffer(std::string_view bytes) {
  auto buffer = std::make_unique<TF_Buffer>();
  fill_buffer(*buffer, bytes);
  return buffer.release();
}

}  // namespace runnel

using namespace runnel;

TF_Status* TF_NewStatus() { return new_handle<TF_Status>(); }
void TF_DeleteStatus(TF_Status* status) { delete status; }
void TF_SetStatus(TF_Status* status, TF_Code code, const char* message) {
  set_status(*status, code, message ? message : "");
}
TF_Code TF_GetCode(const TF_Status* status) { return status->code; }
const char* TF_Message(const TF_Status* status) { return status->message.c_str(); }

TF_Buffer* TF_NewBuffer() { return new_handle<TF_Buffer>(); }

TF_Buffer* TF_NewBufferFromString(const void* bytes, size_t length) {
  return with_status(nullptr, [&] { return new_buffer(bytes_of(bytes, length)); });
}

void TF_DeleteBuffer(TF_Buffer* buffer) {
  if (buffer && buffer->data_deallocator) buffer->data_deallocator(const_cast<void*>(buffer->data), buffer->length);
  delete buffer;
}

TF_Buffer TF_GetBuffer(TF_Buffer* buffer) { return *buffer; }
