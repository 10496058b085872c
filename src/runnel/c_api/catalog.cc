// What the library can tell about itself: its ops and kernels, and the services that it does not offer.

#include "runnel/c_api/handles.h"

struct TF_ApiDefMap : runnel::ApiDefMap {
  using ApiDefMap::ApiDefMap;
};

namespace runnel {
namespace {

std::nullptr_t refuse(TF_Status* status, const char* reason) {
  if (status) TF_SetStatus(status, TF_UNIMPLEMENTED, reason);
  return nullptr;
}

constexpr const char* no_servers = "Runnel has no distributed servers";

}  // namespace
}  // namespace runnel

using namespace runnel;

TF_Buffer* TF_GetAllOpList() {
  return with_status(nullptr, [] { return new_buffer(serialize_all_ops()); });
}

TF_Buffer* TF_GetAllRegisteredKernels(TF_Status* status) {
  return with_status(status, [] { return new_buffer(serialize_kernels(std::nullopt)); });
}

TF_Buffer* TF_GetRegisteredKernelsForOp(const char* name, TF_Status* status) {
  return with_status(status, [&] { return new_buffer(serialize_kernels(text_at(name, "the op's name"))); });
}

TF_ApiDefMap* TF_NewApiDefMap(TF_Buffer* op_list, TF_Status* status) {
  return with_status(status, [&] { return new TF_ApiDefMap(bytes_of(not_null(op_list, "the OpList"))); });
}

void TF_DeleteApiDefMap(TF_ApiDefMap* map) { delete map; }

void TF_ApiDefMapPut(TF_ApiDefMap* map, const char* text, size_t length, TF_Status* status) {
  with_status(status, [&] { not_null(map, "the map").merge(bytes_of(text, length)); });
}

TF_Buffer* TF_ApiDefMapGet(TF_ApiDefMap* map, const char* name, size_t length, TF_Status* status) {
  return with_status(status,
                     [&] { return new_buffer(not_null(map, "the map").at(std::string(bytes_of(name, length)))); });
}

TF_Library* TF_LoadLibrary(const char*, TF_Status* status) {
  return refuse(status, "Runnel cannot load libraries of ops, which are built against TensorFlow's C++ internals");
}
TF_Buffer TF_GetOpList(TF_Library*) { return {}; }
void TF_DeleteLibraryHandle(TF_Library*) {}

TF_Library* TF_LoadPluggableDeviceLibrary(const char*, TF_Status* status) {
  return refuse(status, "Runnel has no pluggable devices. For a GPU, set RUNNEL_DEVICE=gpu.");
}
void TF_DeletePluggableDeviceLibraryHandle(TF_Library*) {}

TF_Server* TF_NewServer(const void*, size_t, TF_Status* status) { return refuse(status, no_servers); }
void TF_ServerStart(TF_Server*, TF_Status* status) { refuse(status, no_servers); }
void TF_ServerStop(TF_Server*, TF_Status* status) { refuse(status, no_servers); }
void TF_ServerJoin(TF_Server*, TF_Status* status) { refuse(status, no_servers); }
void TF_DeleteServer(TF_Server*) {}
