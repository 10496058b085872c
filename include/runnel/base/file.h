#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>

namespace runnel {

/// A regular file, open for reading at any offset and from any thread. Its errors name it.
class InputFile {
 public:
  /// Throws `NotFound`, `PermissionDenied`, or `FailedPrecondition` for a folder or a pipe.
  explicit InputFile(std::string path);
  ~InputFile();
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;

  const std::string& path() const { return path_; }
  uint64_t size() const { return size_; }

  /// Throws `DataLoss` unless the file holds `count` bytes at `offset`.
  void check_holds(uint64_t offset, uint64_t count) const;
  /// Fills all of `bytes`, or throws `DataLoss`.
  void read(uint64_t offset, std::span<std::byte> bytes) const;
  std::string read(uint64_t offset, uint64_t count) const;

 private:
  std::string path_;
  int descriptor_;
  uint64_t size_ = 0;
};

/// All the bytes of a file.
std::string read_file(const std::string& path);

/// Writes `parts` one after another. A reader sees the old file or the whole new one, never a part of it.
void write_file(const std::string& path, std::initializer_list<std::string_view> parts);

/// Whether the path leads to a regular file, or to a folder.
bool file_exists(const std::string& path);
bool folder_exists(const std::string& path);
/// Makes a folder and those above it, unless they exist.
void create_folders(const std::string& path);
/// `name` inside `folder`.
std::string join_path(std::string_view folder, std::string_view name);

}  // namespace runnel
