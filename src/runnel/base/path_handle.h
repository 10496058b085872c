#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <string>

namespace runnel {

/// A file or folder, opened to lock or flush it. Not every file system can do those, so failures are ignored.
class PathHandle {
 public:
  explicit PathHandle(const std::string& path) : descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {}
  PathHandle(const PathHandle&) = delete;
  PathHandle& operator=(const PathHandle&) = delete;
  ~PathHandle() {
    if (descriptor_ < 0) return;
    flock(descriptor_, LOCK_UN);  // A forked child may have a copy of the descriptor, which would keep the lock.
    close(descriptor_);
  }

  void lock() const {
    while (flock(descriptor_, LOCK_EX) != 0 && errno == EINTR) {
    }
  }
  /// A lock lasts until its handle is destroyed or its process dies.
  bool try_lock() const { return flock(descriptor_, LOCK_EX | LOCK_NB) == 0; }
  void flush() const { fsync(descriptor_); }

 private:
  int descriptor_;
};

}  // namespace runnel
