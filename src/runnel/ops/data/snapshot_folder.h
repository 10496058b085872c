#pragma once

// The folder of a snapshot, a saved dataset or a cache, in TensorFlow's layout:
//
//     snapshot.metadata
//     RUN/00000000.shard/00000000.snapshot
//
// Each writer has a run of its own, so writers never disturb each other or a reader. The metadata names the run that
// counts, and appears only once that is whole.

#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runnel/ops/data/stored_elements.h"

namespace runnel::datasets {

struct SnapshotMetadata {
  std::string graph_hash;
  std::string run;
  int64_t version = 0;
  std::vector<DType> types;
  int64_t count = 0;
};

class SnapshotFolder {
 public:
  SnapshotFolder(std::string path, FolderAccess access) : path_(std::move(path)), access_(std::move(access)) {}

  const std::string& path() const { return path_; }
  const FolderAccess& access() const { return access_; }
  std::string metadata_path() const;
  std::string run_path(const std::string& run) const;
  /// Before the latest version, a run had no folders for its shards.
  std::string shard_path(const std::string& run, int64_t shard, int64_t version) const;

  /// Nothing if no run has been finished.
  std::optional<SnapshotMetadata> finished() const;
  /// The same, but it throws `InvalidArgument` unless the elements have these types.
  std::optional<SnapshotMetadata> finished_with(const std::vector<TensorSpec>& specs) const;
  std::vector<std::string> shard_paths(const SnapshotMetadata& metadata) const;

  /// Removes the runs of Runnel's writers that are gone, and says whether one is still at work. A run that a saved
  /// iterator may go on from is kept, unless the folder `is_finished`.
  bool sweep(bool is_finished = false) const;

 private:
  std::string path_;
  FolderAccess access_;
};

struct WriterOptions {
  SnapshotFolder folder;
  ElementFormat format;
  std::vector<DType> types;
  /// Whether it takes the place of a finished run. Otherwise the first to finish stays.
  bool replaces = false;
  std::string graph_hash;
  /// If not empty, the name that the run gets once it is whole.
  std::string final_name;
  /// A file that has grown to this size is followed by another.
  uint64_t file_bytes = std::numeric_limits<uint64_t>::max();
};

/// How far a writer had come. The files that it counts never change.
struct WriterPlace {
  void transfer(Archive& archive);

  std::string run;
  int64_t count = 0;
  std::vector<int64_t> shards;
  std::vector<int64_t> file_counts;
};

class RunLock;

/// Writes one run. If it is dropped midway and was never paused, it leaves nothing. After an error it must be dropped.
class SnapshotWriter {
 public:
  explicit SnapshotWriter(WriterOptions options);
  ~SnapshotWriter();
  SnapshotWriter(const SnapshotWriter&) = delete;
  SnapshotWriter& operator=(const SnapshotWriter&) = delete;

  void write(int64_t shard, const Element& element);
  void finish();
  /// Puts all that has been written in files that stay.
  WriterPlace pause();
  /// Has a new writer start with the files of another, which may itself go on. False if they are gone.
  bool resume(const WriterPlace& place);

 private:
  struct Shard {
    int64_t closed_files = 0;
    std::optional<ElementWriter> file;
  };

  std::string file_path(const std::string& run, int64_t shard, int64_t number) const;
  /// The path of the shard's next file, whose folder it makes.
  std::string next_file(int64_t shard);
  /// Ends the shard's file, if it has one, and waits until that is on the disk.
  void close(int64_t number, Shard& shard) const;
  void publish();

  WriterOptions options_;
  std::string run_;
  std::unique_ptr<RunLock> lock_;
  std::map<int64_t, Shard> shards_;
  int64_t count_ = 0;
  bool stays_ = false;
};

}  // namespace runnel::datasets
