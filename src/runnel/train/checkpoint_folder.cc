#include "runnel/train/checkpoint_folder.h"

#include <fnmatch.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <filesystem>

#include "runnel/base/file.h"
#include "runnel/base/folders.h"
#include "runnel/base/text.h"
#include "runnel/formats/checkpoint_files.h"
#include "runnel/formats/text_format.h"
#include "runnel/proto/saver.pb.h"

namespace runnel::train {
namespace {

namespace fs = std::filesystem;

constexpr const char* list_file = "checkpoint";
constexpr const char* pending_file = "checkpoint.pending";

// What follows a checkpoint's prefix in the names of its files, and of those that are made on the way.
constexpr const char* whole_files[] = {"", ".meta", R"(.data-?????-of-?????)", R"(-?????-of-?????)"};
constexpr const char* scratch_files[] = {"_temp", ".*[0-9]-[0-9]*.new", ".*[0-9]-[0-9]*.tmp",
                                         R"(-?????-of-?????.*.tmp)"};

std::string name_of(const std::string& path) { return path.substr(folder_of(path).size()); }

std::string prefix_of(const std::string& path) { return path.substr(0, path.rfind(v1_shards)); }

double seconds_now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

std::vector<std::string> files_of(const std::string& path, std::span<const char* const> suffixes) {
  const std::string folder = folder_of(path);
  const std::string stem = name_of(prefix_of(path));
  std::vector<std::string> files;
  for (const std::string& name : list_folder(folder)) {
    const auto fits = [&](const char* suffix) { return fnmatch(suffix, name.c_str() + stem.size(), 0) == 0; };
    if (name.starts_with(stem) && std::ranges::any_of(suffixes, fits)) files.push_back(folder + name);
  }
  return files;
}

void remove_scratch(const std::string& path) {
  for (const std::string& file : files_of(path, scratch_files)) {
    // The shards of a V2 checkpoint are written in a folder. Nothing else in one of that name is ours.
    for (const std::string& name : list_folder(file)) {
      if (name.starts_with("part-")) std::remove(join_path(file, name).c_str());
    }
    std::remove(file.c_str());
  }
}

void remove_checkpoint(const std::string& path) {
  std::remove((path + ".index").c_str());  // First, so that what is left never looks whole.
  for (const std::string& file : files_of(path, whole_files)) {
    if (file_exists(file)) std::remove(file.c_str());
  }
}

/// Replacing a checkpoint goes by way of shards under other names.
void remove_stray_shards(const std::string& path) {
  const std::vector<std::string> live = present_shards(path);
  for (const std::string& file : files_of(path, std::array{R"(.data-?????-of-?????)"})) {
    if (!live.empty() && std::ranges::count(live, file) == 0) std::remove(file.c_str());
  }
}

void flush_checkpoint(const std::string& path) {
  for (const std::string& file : files_of(path, whole_files)) flush_to_disk(file);
  flush_to_disk(path + ".index");
  flush_to_disk(join_path(folder_of(path), list_file));
  flush_to_disk(join_path(folder_of(path), "."));
}

}  // namespace

std::string canonical_path(const std::string& path) {
  std::error_code problem;
  const fs::path resolved = fs::weakly_canonical(fs::absolute(path, problem), problem);
  return problem ? path : resolved.string();
}

bool checkpoint_exists(const std::string& path) {
  const std::string prefix = prefix_of(path);
  if (prefix == path) return file_exists(path + ".index") || file_exists(path);
  const int count = parse_integer<int>(path.substr(prefix.size() + v1_shards.size())).value_or(0);
  for (int shard = 0; shard < count; ++shard) {
    if (!file_exists(fmt::format("{}-{:05}-of-{:05}", prefix, shard, count))) return false;
  }
  return count > 0;
}

std::optional<int64_t> step_of(const std::string& path, const std::string& prefix) {
  const std::string name = name_of(prefix_of(path));
  const std::string start = name_of(prefix) + "-";
  return name.starts_with(start) ? parse_integer<int64_t>(name.substr(start.size())) : std::nullopt;
}

CheckpointFolder::CheckpointFolder(std::string folder) : folder_(std::move(folder)) {
  // In this order, a save that ends meanwhile is seen in one file or the other.
  const std::string pending = pending_name();
  read_list();
  if (!pending.empty() && std::ranges::count(entries_, pending, &Entry::name) == 0 &&
      checkpoint_exists(path_of(pending))) {
    entries_.push_back({pending, seconds_now()});
  }
}

std::string CheckpointFolder::path_of(const std::string& name) const {
  return name.starts_with('/') ? name : join_path(folder_, name);
}

std::string CheckpointFolder::pending_name() const try {
  return name_of(read_file(path_of(pending_file)));
} catch (const NotFound&) {
  return "";
}

void CheckpointFolder::read_list() {
  const std::string file = path_of(list_file);
  if (!file_exists(file)) return;
  proto::CheckpointState state;
  if (const TextResult parsed = parse_text(read_file(file), state); !parsed) {
    throw DataLoss("'{}' is not a list of checkpoints{}. Mend it or remove it.", file, parsed.mistake);
  }
  last_preserved_ = state.last_preserved_timestamp();
  const auto add = [&](const std::string& listed, double time) {
    std::error_code problem;
    const bool is_here = listed.starts_with('/') && fs::equivalent(folder_of(listed), path_of("."), problem);
    const std::string name = is_here ? name_of(listed) : listed;
    const auto same = std::ranges::find(entries_, name, &Entry::name);
    if (same == entries_.end()) return entries_.push_back({name, time});
    std::rotate(same, same + 1, entries_.end());
  };
  const auto& times = state.all_model_checkpoint_timestamps();
  for (int i = 0; i < state.all_model_checkpoint_paths_size(); ++i) {
    add(state.all_model_checkpoint_paths(i), i < times.size() ? times[i] : seconds_now());
  }
  if (!state.model_checkpoint_path().empty()) add(state.model_checkpoint_path(), seconds_now());
}

void CheckpointFolder::write_list(const SaverOptions& options) const {
  proto::CheckpointState state;
  for (const Entry& entry : entries_) {
    const std::string listed = options.relative_paths ? entry.name : canonical_path(path_of(entry.name));
    state.set_model_checkpoint_path(listed);
    state.add_all_model_checkpoint_paths(listed);
    state.add_all_model_checkpoint_timestamps(entry.time);
  }
  state.set_last_preserved_timestamp(last_preserved_);
  std::string text;
  google::protobuf::TextFormat::PrintToString(state, &text);
  write_file(path_of(list_file), {text});
}

std::vector<std::string> CheckpointFolder::paths() const {
  std::vector<std::string> paths;
  for (const Entry& entry : entries_) paths.push_back(path_of(entry.name));
  return paths;
}

void CheckpointFolder::begin(const std::string& path, const SaverOptions& options) {
  create_folder_of(path);
  remove_scratch(path_of(list_file));
  if (const std::string pending = pending_name(); !pending.empty()) {
    const std::string unfinished = path_of(pending);
    remove_scratch(unfinished);
    if (checkpoint_exists(unfinished)) {
      remove_stray_shards(unfinished);
      write_list(options);
    } else {
      remove_checkpoint(unfinished);
    }
  }
  write_file(path_of(pending_file), {name_of(path)});
}

std::vector<std::string> CheckpointFolder::expire(const std::string& prefix, const SaverOptions& options) {
  std::vector<std::string> doomed;
  std::vector<Entry> whole;
  for (const Entry& entry : entries_) {
    const bool is_ours =
        entry.name == name_of(entry.name) && (prefix_of(entry.name) == name_of(prefix) || step_of(entry.name, prefix));
    if (is_ours && checkpoint_exists(path_of(entry.name))) {
      whole.push_back(entry);
    } else if (is_ours) {
      doomed.push_back(entry.name);
    }
  }
  for (int i = 0; options.max_to_keep > 0 && i < std::ssize(whole) - options.max_to_keep; ++i) {
    if (options.keep_every.count() > 0 && whole[i].time - last_preserved_ >= options.keep_every.count()) {
      last_preserved_ = whole[i].time;
      std::erase_if(entries_, [&](const Entry& entry) { return entry.name == whole[i].name; });
    } else {
      doomed.push_back(whole[i].name);
    }
  }
  return doomed;
}

void CheckpointFolder::commit(const std::string& path, const std::string& prefix, const SaverOptions& options,
                              const std::set<std::string>& damaged) {
  const std::string name = name_of(path);
  std::erase_if(entries_, [&](const Entry& entry) {
    return entry.name == name || damaged.contains(canonical_path(path_of(entry.name)));
  });
  entries_.push_back({name, seconds_now()});
  if (last_preserved_ == 0) last_preserved_ = entries_.back().time;
  const std::vector<std::string> doomed = expire(prefix, options);
  write_list(options);
  if (!doomed.empty()) {
    flush_checkpoint(path);  // Or a power cut could leave neither the old nor the new.
    for (const std::string& old : doomed) remove_checkpoint(path_of(old));
    std::erase_if(entries_, [&](const Entry& entry) { return std::ranges::count(doomed, entry.name) > 0; });
    write_list(options);
  }
  std::remove(path_of(pending_file).c_str());
}

std::vector<std::string> list_checkpoints(const std::string& folder) {
  std::vector<std::string> paths = CheckpointFolder(folder).paths();
  std::erase_if(paths, std::not_fn(checkpoint_exists));
  return paths;
}

std::optional<std::string> latest_checkpoint(const std::string& folder) {
  const std::vector<std::string> paths = list_checkpoints(folder);
  return paths.empty() ? std::nullopt : std::optional(paths.back());
}

}  // namespace runnel::train
