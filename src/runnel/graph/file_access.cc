#include "runnel/graph/file_access.h"

#include <fnmatch.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "runnel/base/file.h"
#include "runnel/base/folders.h"
#include "runnel/base/memory_folder.h"
#include "runnel/base/text.h"
#include "runnel/graph/run_state.h"

namespace runnel {
namespace {

constexpr const char* open_folders_variable = "RUNNEL_MODEL_PATHS";

bool climbs(std::string_view path) { return std::ranges::count(split_text(path, '/'), "..") > 0; }

/// The absolute path with its links resolved, or nothing if that cannot be told.
std::string resolved(std::string_view path) {
  if (path.find('\0') != std::string_view::npos) return "";
  if (is_memory_path(path)) return climbs(path) ? "" : std::string(path);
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
bool is_under(const std::string& path, const std::vector<std::string>& folders) {
  if (folders.empty()) return false;
  const std::string real = resolved(path);
  return std::ranges::any_of(folders, [&](const std::string& folder) {
    const std::string start = join_path(folder, "");
    return !folder.empty() && real.size() > start.size() && real.starts_with(start);
  });
}

/// In Hugging Face's cache, each file under REPOSITORY/snapshots is a link into REPOSITORY/blobs.
std::string blob_store_of(const std::string& folder) {
  std::string store = folder_of(resolved(join_path(folder, "saved_model.pb")));
  constexpr std::string_view name = "/blobs/";
  if (!store.ends_with(name)) return "";
  return folder.starts_with(store.substr(0, store.size() - name.size()) + "/snapshots/") ? store : "";
}

/// Whether it is one of the endings that TensorFlow's savers give a checkpoint's prefix: a shard's number and count,
/// a shard's name "/part..." in a folder "_temp" or "_temp_ID", or that folder itself.
bool is_savers_ending(const std::string& ending) {
  constexpr const char* shard = "-[0-9?][0-9?][0-9?][0-9?][0-9?]-of-[0-9][0-9][0-9][0-9][0-9]";
  if (fnmatch(shard, ending.c_str(), 0) == 0) return true;
  const std::vector<std::string_view> parts = split_text(ending, '/');
  return parts.size() == 2 && (parts[0] == "_temp" || parts[0].starts_with("_temp_")) &&
         (parts[1].empty() || parts[1].starts_with("part"));
}

bool extends_as_savers_do(const std::string& path, const std::string& prefix) {
  if (prefix.empty() || !path.starts_with(prefix) || !is_savers_ending(path.substr(prefix.size()))) return false;
  // The added folder must be a real one, and no link.
  const std::string outer = folder_of(prefix);
  const std::string real_outer = resolved(outer.empty() ? "." : outer);
  const std::string expected = join_path(real_outer, path.substr(outer.size()));
  return !real_outer.empty() && join_path(resolved(path), "") == join_path(expected, "");
}

[[noreturn]] void throw_denied(std::string_view action, const std::string& path) {
  throw PermissionDenied(
      "a loaded model may not {} {:?}. It reads only under its own folder, and reads or writes a path that is fed to "
      "the op. To allow more, feed the path, or list its folder in ModelOptions::open_folders or {}.",
      action, path, open_folders_variable);
}

}  // namespace

std::shared_ptr<FileAccess> FileAccess::of(Resources& resources) {
  return std::static_pointer_cast<FileAccess>(
      resources.find_or_create("file access", "", "files", [] { return std::make_shared<FileAccess>(); }));
}

void FileAccess::confine(const std::string& folder, bool honors_feeds) {
  const std::string own = resolved(folder.empty() ? "." : folder);
  if (own.empty()) throw NotFound("cannot find folder '{}'", folder);
  const char* listed = std::getenv(open_folders_variable);
  for (const std::string_view name : split_text(listed ? listed : "", ':')) open(std::string(name));
  std::vector<std::string> readable{own, blob_store_of(own)};
  const std::scoped_lock lock(mutex_);
  rules_.is_confined = true;
  rules_.honors_feeds = honors_feeds;
  rules_.readable = std::move(readable);
}

void FileAccess::open(const std::string& folder) {
  if (folder.empty()) return;
  std::string real = resolved(folder);
  const std::scoped_lock lock(mutex_);
  if (std::ranges::count(rules_.open, real) == 0) rules_.open.push_back(std::move(real));
}

FileAccess::Rules FileAccess::rules() const {
  const std::scoped_lock lock(mutex_);
  return rules_;
}

PathGuard::PathGuard(const KernelContext& c, int input, Kind kind)
    : rules_(FileAccess::of(c.resources())->rules()), node_name_(c.node_name()), input_(input), kind_(kind) {}

PathGuard::PathGuard(Resources& resources) : rules_(FileAccess::of(resources)->rules()) {}

bool PathGuard::trusts(const std::string& path) const {
  if (!rules_.is_confined) return true;
  const RunState* run = RunState::current();
  if (!rules_.honors_feeds || !run) return false;
  const auto allows = [&](const std::string& fed) {
    return path == fed || (kind_ == Kind::checkpoint && extends_as_savers_do(path, fed));
  };
  return std::ranges::any_of(run->fed_paths, [&](const FedPaths& fed) {
    return fed.input == input_ && fed.node_name == node_name_ && std::ranges::any_of(fed.paths, allows);
  });
}

bool PathGuard::may_write(const std::string& path) const { return trusts(path) || is_under(path, rules_.open); }

void PathGuard::check_write(const std::string& path) const {
  if (!may_write(path)) throw_denied("write", path);
}

void PathGuard::check_read(const std::string& path) const {
  if (!may_write(path) && !is_under(path, rules_.readable)) throw_denied("read", path);
}

}  // namespace runnel
