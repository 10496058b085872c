#pragma once

// Reading the elements that are in the files of a snapshot.

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "runnel/formats/element_files.h"
#include "runnel/graph/file_access.h"
#include "runnel/ops/data/dataset.h"

namespace runnel::datasets {

/// Checks the paths that a dataset makes out of one that it was given. Any thread may use it, after the op has run too.
class FolderAccess {
 public:
  /// For a path that is not the program's choice.
  explicit FolderAccess(Resources& resources) : guard_(resources) {}
  /// For the path in one of the op's inputs.
  FolderAccess(const Arguments& a, std::string_view input);

  /// These give the path back, or throw `PermissionDenied`.
  std::string to_read(std::string path) const;
  std::string to_write(std::string path) const;

 private:
  PathGuard guard_;
  bool is_trusted_ = false;
};

std::vector<DType> types_of(const std::vector<TensorSpec>& specs);
/// The sorted names in a folder that end so.
std::vector<std::string> names_ending_in(std::string_view ending, const std::string& folder);

/// Checks that the shards of a snapshot hold as many elements as were written, once each has been read to its end.
class ShardTally {
 public:
  ShardTally(std::string folder, size_t shards, int64_t total)
      : folder_(std::move(folder)), shards_(shards), total_(total) {}

  int64_t total() const { return total_; }
  /// Throws `DataLoss`. Any thread may call it.
  void add(const std::string& shard, int64_t count);

 private:
  const std::string folder_;
  const size_t shards_;
  const int64_t total_;
  std::mutex mutex_;
  std::map<std::string, int64_t> counts_;
  int64_t found_ = 0;
};

struct StoredElements {
  static constexpr std::string_view file_ending = ".snapshot";

  /// One file, or the folder of a shard.
  std::string path;
  bool is_folder = true;
  ElementFormat format;
  std::vector<TensorSpec> specs;
  /// How many elements are passed over at the start.
  int64_t skipped = 0;
  /// Null unless the number of elements is known.
  std::shared_ptr<ShardTally> tally;
  /// Has the files read in a random order, which is another each time if it is 0.
  std::optional<uint64_t> shuffle_seed;
};

Source source_of(StoredElements stored, FolderAccess access);
/// The handle to a new dataset, as `SnapshotDatasetReader` or `SnapshotChunkDataset` would make it.
Tensor dataset_of(const StoredElements& stored, FolderAccess access);
/// What the arguments of one of those ops say.
StoredElements stored_elements_of(const Attrs& attrs, std::span<const Tensor> arguments);

/// Whether one of those ops made it. Within an element, such a dataset is saved as the place of its files.
bool is_of_stored_elements(const Dataset& dataset);
void transfer_stored_elements(Archive& archive, Variant& variant);

}  // namespace runnel::datasets
