#pragma once

// The list of a folder's checkpoints, and what keeps it true though the process may be killed at any moment.
//
// A save first names its checkpoint in the file "checkpoint.pending". So a checkpoint that is whole but not yet listed
// can be found, and the files of one that is not whole can be removed. An old checkpoint stays listed until its files
// are gone. Only a save cleans up, since a reader cannot tell a dead writer from a live one.

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "runnel/train/saver.h"

namespace runnel::train {

/// A sharded V1 checkpoint's path is a pattern: its prefix, this, and the number of shards.
inline constexpr std::string_view v1_shards = R"(-?????-of-)";

class CheckpointFolder {
 public:
  explicit CheckpointFolder(std::string folder);

  /// Those that it lists, and a pending one that is whole. The newest is last. Their files may be missing.
  std::vector<std::string> paths() const;

  /// Clears away what an earlier save left, and notes that the checkpoint `path` is about to be written.
  void begin(const std::string& path, const SaverOptions& options);
  /// Lists it as the newest, and removes the oldest with this prefix. Those that are `damaged` are no longer listed.
  void commit(const std::string& path, const std::string& prefix, const SaverOptions& options,
              const std::set<std::string>& damaged);

 private:
  struct Entry {
    std::string name;  // As the list has it: bare, or a whole path.
    double time;
  };

  std::string path_of(const std::string& name) const;
  std::string pending_name() const;
  void read_list();
  void write_list(const SaverOptions& options) const;
  /// The entries to remove. Those that are kept for good just leave the list.
  std::vector<std::string> expire(const std::string& prefix, const SaverOptions& options);

  std::string folder_;
  std::vector<Entry> entries_;
  double last_preserved_ = 0;
};

/// One spelling for all paths of a file, which need not exist.
std::string canonical_path(const std::string& path);

/// Whether a checkpoint's writing was finished: its V2 index is there, or each of its V1 files.
bool checkpoint_exists(const std::string& path);

/// The number in a path that `Saver::save` made of this prefix and a step. Folders are not compared.
std::optional<int64_t> step_of(const std::string& path, const std::string& prefix);

}  // namespace runnel::train
