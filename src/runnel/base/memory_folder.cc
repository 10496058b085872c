#include "runnel/base/memory_folder.h"

#include <atomic>
#include <map>
#include <mutex>

#include "runnel/base/error.h"
#include "runnel/base/file.h"

namespace runnel {
namespace {

constexpr std::string_view scheme = "memory://";

/// The files of all the folders, by path.
struct Files {
  std::mutex mutex;
  std::map<std::string, MemoryFile, std::less<>> by_path;
};

Files& files() {
  static auto* const all = new Files();  // Never destroyed, so that other static objects may hold models.
  return *all;
}

std::string new_folder_path() {
  static std::atomic<uint64_t> count = 0;
  return fmt::format("{}{}", scheme, ++count);
}

void add_file(const std::string& path, MemoryFile file) {
  const std::scoped_lock lock(files().mutex);
  files().by_path.insert_or_assign(path, std::move(file));
}

void remove_files(const std::string& folder, bool only_borrowed) {
  const std::string start = join_path(folder, "");
  const std::scoped_lock lock(files().mutex);
  std::erase_if(files().by_path, [&](const auto& entry) {
    return entry.first.starts_with(start) && !(only_borrowed && entry.second.owner);
  });
}

}  // namespace

MemoryFolder::MemoryFolder() : path_(new_folder_path()) {}

MemoryFolder::~MemoryFolder() { remove_files(path_, /*only_borrowed=*/false); }

void MemoryFolder::add_copy(std::string_view name, std::string_view bytes) {
  const auto copy = std::make_shared<const std::string>(bytes);
  add_file(join_path(path_, name), {*copy, copy});
}

void MemoryFolder::add_borrowed(std::string_view name, std::string_view bytes) {
  add_file(join_path(path_, name), {bytes});
}

void MemoryFolder::remove_borrowed() { remove_files(path_, /*only_borrowed=*/true); }

bool is_memory_path(std::string_view path) { return path.starts_with(scheme); }

std::optional<MemoryFile> find_memory_file(std::string_view path) {
  const std::scoped_lock lock(files().mutex);
  const auto found = files().by_path.find(path);
  return found == files().by_path.end() ? std::nullopt : std::optional(found->second);
}

std::vector<std::string> list_memory_folder(std::string_view path) {
  const std::string start = join_path(path, "");
  std::vector<std::string> names;
  const std::scoped_lock lock(files().mutex);
  const auto& all = files().by_path;
  for (auto file = all.lower_bound(start); file != all.end() && file->first.starts_with(start); ++file) {
    std::string name = file->first.substr(start.size(), file->first.find('/', start.size()) - start.size());
    if (names.empty() || names.back() != name) names.push_back(std::move(name));
  }
  return names;
}

}  // namespace runnel
