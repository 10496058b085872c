#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "runnel/graph/resources.h"

namespace runnel {

/// The files that a session's ops may use. Every op that opens a path asks here first. Until `confine`, all are
/// allowed.
class FileAccess final : public Object {
 public:
  /// While it lasts, ops may read and write each of these paths, and a checkpoint that has it as its prefix.
  class Grant {
   public:
    Grant(FileAccess& access, std::span<const std::string> paths);
    ~Grant();
    Grant(const Grant&) = delete;
    Grant& operator=(const Grant&) = delete;

   private:
    FileAccess& access_;
    std::list<std::span<const std::string>>::iterator place_;
  };

  static std::shared_ptr<FileAccess> of(Resources& resources);

  std::string kind() const override { return "file access"; }

  /// Leaves only reading under `folder`, the folders in RUNNEL_MODEL_PATHS and, if `honor_grants`, what is granted.
  void confine(const std::string& folder, bool honor_grants);

  /// These throw `PermissionDenied`.
  void check_read(const std::string& path) const;
  void check_write(const std::string& path) const;
  bool may_write(const std::string& path) const;

 private:
  bool is_granted(std::string_view path) const;

  mutable std::mutex mutex_;
  std::string folder_;  // Empty unless confined. It and the open folders have their links resolved.
  std::vector<std::string> open_folders_;
  bool honor_grants_ = false;
  std::list<std::span<const std::string>> grants_;
};

}  // namespace runnel
