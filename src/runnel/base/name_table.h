#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "runnel/base/hash_index.h"

namespace runnel {

/// Values by name. It does not own the names' text, and adding to it moves the values.
template <class T>
class NameTable {
 public:
  const T* find(std::string_view name) const {
    const std::optional<int> found =
        index_.find(std::hash<std::string_view>()(name), [&](int item) { return entries_[item].name == name; });
    return found ? &entries_[*found].value : nullptr;
  }
  T* find(std::string_view name) { return const_cast<T*>(std::as_const(*this).find(name)); }

  /// For a name that it lacks.
  void add(std::string_view name, T value) {
    entries_.push_back({name, std::move(value)});
    index_.insert(std::hash<std::string_view>()(name), static_cast<int>(entries_.size() - 1));
  }

 private:
  struct Entry {
    std::string_view name;
    T value;
  };

  std::vector<Entry> entries_;
  HashIndex index_;
};

}  // namespace runnel
