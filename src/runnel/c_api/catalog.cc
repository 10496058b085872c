// What the library can tell about itself: its ops, kernels and devices, and the services that it does not offer.

#include <unistd.h>

#include "runnel/c_api/handles.h"

struct TF_ApiDefMap : runnel::ApiDefMap {
  using ApiDefMap::ApiDefMap;
};

/// Every list has the one CPU.
struct TF_DeviceList {};

namespace runnel {
namespace {

template <class T>
T about_device(const TF_DeviceList* list, int index, TF_Status* status, T answer, T otherwise) {
  const bool exists = with_status(status, [&] {
    not_null(list, "the list");
    if (index != 0) throw InvalidArgument("there is one device, and so none with index {}", index);
    return true;
  });
  return exists ? answer : otherwise;
}

std::nullptr_t refuse(TF_Status* status, const char* reason) {
  if (status) TF_SetStatus(status, TF_UNIMPLEMENTED, reason);
  return nullptr;
}

constexpr const char* no_servers = "Runnel has no distributed servers";

}  // namespace

TF_DeviceList* new_device_list() { return new TF_DeviceList(); }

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

TF_DeviceList* TF_SessionListDevices(TF_Session*, TF_Status* status) { return with_status(status, new_device_list); }
void TF_DeleteDeviceList(TF_DeviceList* list) { delete list; }
int TF_DeviceListCount(const TF_DeviceList* list) { return list ? 1 : 0; }

const char* TF_DeviceListName(const TF_DeviceList* list, int index, TF_Status* status) {
  return about_device<const char*>(list, index, status, cpu_device_name, nullptr);
}

const char* TF_DeviceListType(const TF_DeviceList* list, int index, TF_Status* status) {
  return about_device<const char*>(list, index, status, "CPU", nullptr);
}

int64_t TF_DeviceListMemoryBytes(const TF_DeviceList* list, int index, TF_Status* status) {
  return about_device<int64_t>(list, index, status, sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), -1);
}

uint64_t TF_DeviceListIncarnation(const TF_DeviceList* list, int index, TF_Status* status) {
  return about_device<uint64_t>(list, index, status, getpid(), 0);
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
