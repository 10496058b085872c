#pragma once

#include <string_view>

namespace runnel {

/// A shared library that is built with Runnel, lies beside it, and is loaded on first need. It keeps a large dependency
/// out of the programs that do not use it.
struct Module {
  /// Such as "librunnel_cuda.so".
  std::string_view file;
  /// Its one `extern "C"` function, whose name changes whenever the interface does.
  const char* entry;
  /// What must be installed to build it and to load it, for error messages.
  std::string_view requirements;
};

/// The address of the module's entry. Throws `Unavailable` if it cannot be loaded, in words that start with `user`,
/// which says what needs it. A module is never unloaded, since what it made may outlive any owner.
void* load_module_entry(const Module& module, std::string_view user);

template <class Entry>
Entry& load_module(const Module& module, std::string_view user) {
  return *reinterpret_cast<Entry*>(load_module_entry(module, user));
}

}  // namespace runnel
