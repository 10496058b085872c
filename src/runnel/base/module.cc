#include "runnel/base/module.h"

#include <dlfcn.h>

#include <string>

#include "runnel/base/error.h"
#include "runnel/base/file.h"

namespace runnel {
namespace {

std::string path_beside_library(std::string_view file) {
  static constexpr char inside_library = 0;
  Dl_info library{};
  const std::string_view path = dladdr(&inside_library, &library) != 0 ? library.dli_fname : "";
  return join_path(path.substr(0, path.rfind('/') + 1), file);
}

}  // namespace

void* load_module_entry(const Module& module, std::string_view user) {
  const std::string path = path_beside_library(module.file);
  if (!file_exists(path)) {
    throw Unavailable("{} needs {}, which is missing. Build Runnel with {} installed.", user, path,
                      module.requirements);
  }
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library) {
    throw Unavailable("{} needs the libraries of {} on the library path: {}", user, module.requirements,
                      dlerror());  // NOLINT(concurrency-mt-unsafe): glibc keeps the text for each thread.
  }
  void* entry = dlsym(library, module.entry);
  if (!entry) throw Unavailable("{} is from another version of Runnel. Build the two together.", path);
  return entry;
}

}  // namespace runnel
