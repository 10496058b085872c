#include "runnel/graph/file_access.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "runnel/base/file.h"
#include "runnel/base/text.h"

namespace runnel {
namespace {

constexpr const char* open_folders_variable = "RUNNEL_MODEL_PATHS";

bool climbs(std::string_view path) { return std::ranges::count(split_text(path, '/'), "..") > 0; }

/// The absolute path with its links resolved, or nothing if that cannot be told.
std::string resolved(std::string_view path) {
  if (path.find('\0') != std::string_view::npos) return "";
  std::error_code problem;
  const std::filesystem::path absolute = std::filesystem::absolute(path, problem);
  if (problem) return "";
  // What follows a missing folder is only tidied as text, so a ".." there could hide a link.
  if (climbs(path)) {
    const std::filesystem::path parent = std::filesystem::canonical(absolute.parent_path(), problem);
    return problem ? "" : std::filesystem::weakly_canonical(parent / absolute.filename(), problem).string();
  }
  return std::filesystem::weakly_canonical(absolute, problem).string();
}

// A checkpoint's files are named by adding to its prefix, so the folder's own name does not count as inside it.
bool is_under(const std::string& path, const std::string& folder) {
  const std::string start = join_path(folder, "");
  return !folder.empty() && path.size() > start.size() && path.starts_with(start);
}

/// TensorFlow's savers write their shards into PREFIX_temp/ or PREFIX_temp_ID/, and then merge them.
bool belongs_to(std::string_view path, std::string_view granted) {
  if (granted.empty() || !path.starts_with(granted)) return false;
  const std::string_view rest = path.substr(granted.size());
  return rest.empty() || (rest.starts_with("_temp") && !climbs(rest));
}

[[noreturn]] void throw_denied(std::string_view action, const std::string& path) {
  throw PermissionDenied(
      "a loaded model may not {} {:?}. It reads only under its own folder, and reads or writes the paths that it is "
      "fed. To allow more, feed the path or list its folder in {}.",
      action, path, open_folders_variable);
}

}  // namespace

FileAccess::Grant::Grant(FileAccess& access, std::span<const std::string> paths) : access_(access) {
  const std::scoped_lock lock(access_.mutex_);
  place_ = access_.grants_.insert(access_.grants_.end(), paths);
}

FileAccess::Grant::~Grant() {
  const std::scoped_lock lock(access_.mutex_);
  access_.grants_.erase(place_);
}

std::shared_ptr<FileAccess> FileAccess::of(Resources& resources) {
  return std::static_pointer_cast<FileAccess>(
      resources.find_or_create("file access", "", "files", [] { return std::make_shared<FileAccess>(); }));
}

void FileAccess::confine(const std::string& folder, bool honor_grants) {
  std::string own = resolved(folder.empty() ? "." : folder);
  if (own.empty()) throw NotFound("cannot find folder '{}'", folder);
  const char* listed = std::getenv(open_folders_variable);
  const std::scoped_lock lock(mutex_);
  folder_ = std::move(own);
  honor_grants_ = honor_grants;
  open_folders_.clear();
  for (const std::string_view open : split_text(listed ? listed : "", ':')) {
    if (!open.empty()) open_folders_.push_back(resolved(open));
  }
}

bool FileAccess::is_granted(std::string_view path) const {
  return honor_grants_ && std::ranges::any_of(grants_, [&](std::span<const std::string> paths) {
           return std::ranges::any_of(paths, [&](const std::string& granted) { return belongs_to(path, granted); });
         });
}

bool FileAccess::may_write(const std::string& path) const {
  const std::scoped_lock lock(mutex_);
  if (folder_.empty() || is_granted(path)) return true;
  return std::ranges::any_of(open_folders_, [&](const std::string& open) { return is_under(resolved(path), open); });
}

void FileAccess::check_write(const std::string& path) const {
  if (!may_write(path)) throw_denied("write", path);
}

void FileAccess::check_read(const std::string& path) const {
  if (may_write(path)) return;
  const std::scoped_lock lock(mutex_);
  if (!is_under(resolved(path), folder_)) throw_denied("read", path);
}

}  // namespace runnel
