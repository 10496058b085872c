#include "runnel/base/folders.h"

#include <dirent.h>
#include <fnmatch.h>

#include <algorithm>
#include <memory>

#include "runnel/base/file.h"
#include "runnel/base/memory_folder.h"
#include "runnel/base/text.h"

namespace runnel {
namespace {

constexpr std::string_view wildcards = "*?[\\";

/// What is in any of `folders` and fits one part of a pattern.
std::vector<std::string> matches_in(const std::vector<std::string>& folders, const std::string& part,
                                    FunctionRef<void(const std::string&)> check) {
  std::vector<std::string> paths;
  for (const std::string& folder : folders) {
    if (!has_wildcards(part)) {
      paths.push_back(join_path(folder, part));
      continue;
    }
    check(join_path(folder, part));
    for (const std::string& name : list_folder(folder)) {
      if (fnmatch(part.c_str(), name.c_str(), 0) == 0) paths.push_back(join_path(folder, name));
    }
  }
  return paths;
}

}  // namespace

std::string folder_of(std::string_view path) { return std::string(path.substr(0, path.rfind('/') + 1)); }

void create_folder_of(std::string_view path) {
  if (const std::string folder = folder_of(path); !folder.empty()) create_folders(folder);
}

std::vector<std::string> list_folder(const std::string& folder) {
  if (is_memory_path(folder)) return list_memory_folder(folder);
  const std::string path = folder.empty() ? "." : folder;
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(folder_exists(path) ? opendir(path.c_str()) : nullptr, closedir);
  std::vector<std::string> names;
  while (const dirent* entry = listing ? readdir(listing.get()) : nullptr) {
    if (const std::string_view name = entry->d_name; name != "." && name != "..") names.emplace_back(name);
  }
  return names;
}

bool has_wildcards(std::string_view pattern) { return pattern.find_first_of(wildcards) != std::string_view::npos; }

std::vector<std::string> paths_matching(const std::string& pattern, FunctionRef<void(const std::string&)> check,
                                        size_t plain_length) {
  std::vector<std::string> paths{pattern};
  if (const size_t first = pattern.find_first_of(wildcards, plain_length); first != std::string::npos) {
    paths = {folder_of(std::string_view(pattern).substr(0, first))};
    for (const std::string_view part : split_text(std::string_view(pattern).substr(paths[0].size()), '/')) {
      if (!part.empty()) paths = matches_in(paths, std::string(part), check);
    }
  }
  std::ranges::for_each(paths, check);
  std::erase_if(paths, [](const std::string& path) { return !file_exists(path) && !folder_exists(path); });
  std::ranges::sort(paths);
  return paths;
}

}  // namespace runnel
