#include "runnel/c_api/devices.h"

#include <unistd.h>

#include <cstdlib>

#include "runnel/formats/session_config.h"
#include "runnel/graph/device_spec.h"
#include "runnel/runtime/device_context.h"

struct TF_DeviceList {
  struct Entry {
    const char* name = nullptr;
    const char* type = nullptr;
    int64_t memory_bytes = -1;
    uint64_t incarnation = 0;
  };

  std::vector<Entry> entries;
};

namespace runnel {
namespace {

std::string environment(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): Runnel never changes the environment.
  return value && *value != '\0' ? value : otherwise;
}

DType precision_from_environment() {
  const std::string name = environment("RUNNEL_PRECISION", "float32");
  if (const std::optional<DType> dtype = parse_dtype(name)) return *dtype;
  throw InvalidArgument("RUNNEL_PRECISION cannot be '{}'. Use float32, float16 or bfloat16.", name);
}

TF_DeviceList::Entry entry_at(const TF_DeviceList* list, int index, TF_Status* status) {
  return with_status(status, [&] {
    const std::vector<TF_DeviceList::Entry>& entries = not_null(list, "the list").entries;
    if (index < 0 || index >= std::ssize(entries)) {
      throw InvalidArgument("the list has no device with index {}: the last is {}", index, entries.size() - 1);
    }
    return entries[index];
  });
}

}  // namespace

// The C API has no way to ask for a GPU, only to refuse one.
SessionOptions options_from_environment(const SessionConfig& config) {
  const bool allow_tf32 = environment("RUNNEL_TF32", "0") == "1";
  return {.threads = thread_count(config),
          .check_feed_shapes = false,
          .precision = precision_from_environment(),
          .log_placement = environment("RUNNEL_LOG_PLACEMENT", "0") == "1",
          .custom_device = config.refuses_gpu ? nullptr : open_device(environment("RUNNEL_DEVICE", "cpu"), allow_tf32)};
}

TF_DeviceList* new_device_list(const Device* gpu) {
  const uint64_t process = getpid();
  TF_DeviceList list{{{cpu_device_name, "CPU", sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), process}}};
  if (gpu) list.entries.push_back({gpu_device_name, "GPU", static_cast<int64_t>(gpu->info().memory_bytes), ~process});
  return new TF_DeviceList(std::move(list));
}

void check_device_name(const std::string& name, const Device* gpu) {
  if (name.empty()) return;
  const DeviceSpec spec = DeviceSpec::parse(name);
  if (spec.index.value_or(0) == 0 && (spec.type.value_or("CPU") == "CPU" || (gpu && spec.type == "GPU"))) return;
  throw InvalidArgument("there is no device '{}'. Eager ops run on {}{}.", name, cpu_device_name,
                        gpu ? fmt::format(" or {}", gpu_device_name) : ", unless RUNNEL_DEVICE=gpu is set");
}

}  // namespace runnel

using namespace runnel;

void TF_DeleteDeviceList(TF_DeviceList* list) { delete list; }
int TF_DeviceListCount(const TF_DeviceList* list) { return list ? static_cast<int>(list->entries.size()) : 0; }

const char* TF_DeviceListName(const TF_DeviceList* list, int index, TF_Status* status) {
  return entry_at(list, index, status).name;
}

const char* TF_DeviceListType(const TF_DeviceList* list, int index, TF_Status* status) {
  return entry_at(list, index, status).type;
}

int64_t TF_DeviceListMemoryBytes(const TF_DeviceList* list, int index, TF_Status* status) {
  return entry_at(list, index, status).memory_bytes;
}

uint64_t TF_DeviceListIncarnation(const TF_DeviceList* list, int index, TF_Status* status) {
  return entry_at(list, index, status).incarnation;
}
