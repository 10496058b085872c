#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>
#include <string_view>

#include "runnel/base/error.h"
#include "runnel/base/file.h"

namespace runnel {

/// A new folder, which is removed with all that is in it. The CUDA emulator uses it too, and links no test library.
class TempFolder {
 public:
  TempFolder() {
    if (!mkdtemp(path_.data())) throw Unknown("cannot make '{}'", path_);
  }
  ~TempFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;

  const std::string& path() const { return path_; }
  std::string operator/(std::string_view name) const { return join_path(path_, name); }

 private:
  std::string path_ = std::filesystem::temp_directory_path() / "runnel-test-XXXXXX";
};

}  // namespace runnel
