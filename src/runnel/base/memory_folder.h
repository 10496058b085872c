#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace runnel {

/// A read-only folder that is in no file system. While it lasts, all that reads files can read those under its path.
class MemoryFolder {
 public:
  MemoryFolder();
  ~MemoryFolder();
  MemoryFolder(const MemoryFolder&) = delete;
  MemoryFolder& operator=(const MemoryFolder&) = delete;

  const std::string& path() const { return path_; }

  /// Adds a file that holds a copy of `bytes`. Its name may have folders in it.
  void add_copy(std::string_view name, std::string_view bytes);
  /// Adds a file that reads the caller's memory, until `remove_borrowed`.
  void add_borrowed(std::string_view name, std::string_view bytes);
  void remove_borrowed();

 private:
  std::string path_;
};

struct MemoryFile {
  std::string_view bytes;
  std::shared_ptr<const std::string> owner;  // Null if they are borrowed.
};

/// Whether the path has the form of those in a `MemoryFolder`.
bool is_memory_path(std::string_view path);
std::optional<MemoryFile> find_memory_file(std::string_view path);
/// The names of the files and folders that are directly in a folder.
std::vector<std::string> list_memory_folder(std::string_view path);

}  // namespace runnel
