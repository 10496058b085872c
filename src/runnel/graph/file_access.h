#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "runnel/graph/kernel_context.h"

namespace runnel {

/// The folders that a session's ops may use. Until `confine`, all are allowed.
class FileAccess final : public Object {
 public:
  static std::shared_ptr<FileAccess> of(Resources& resources);

  std::string kind() const override { return "file access"; }

  /// Leaves only reading under `folder`, the open folders and, if `honors_feeds`, the paths that a run is fed.
  /// It opens the folders in RUNNEL_MODEL_PATHS.
  void confine(const std::string& folder, bool honors_feeds);
  /// Allows reading and writing under a folder.
  void open(const std::string& folder);

 private:
  friend class PathGuard;

  /// Its folders have their links resolved.
  struct Rules {
    bool is_confined = false;
    bool honors_feeds = false;
    std::vector<std::string> readable;
    std::vector<std::string> open;
  };

  Rules rules() const;

  mutable std::mutex mutex_;
  Rules rules_;
};

/// Says which paths a running op may use. Every op that opens one asks here first.
class PathGuard {
 public:
  enum class Kind : uint8_t {
    file,
    checkpoint,  // A fed path also allows those that savers make from it, for their shards.
  };

  /// `input` is the one that holds the paths.
  PathGuard(const KernelContext& c, int input, Kind kind = Kind::file);
  /// For a path that is in an attribute, and so was never fed.
  explicit PathGuard(Resources& resources);

  /// Whether the path is the program's choice and not a model's, so that nothing it leads to needs checking.
  bool trusts(const std::string& path) const;
  bool may_write(const std::string& path) const;
  /// These throw `PermissionDenied`.
  void check_read(const std::string& path) const;
  void check_write(const std::string& path) const;

 private:
  FileAccess::Rules rules_;
  std::string_view node_name_;
  int input_ = -1;
  Kind kind_ = Kind::file;
};

}  // namespace runnel
