#pragma once

#include <cstdint>
#include <cstdio>
#include <span>
#include <string>
#include <string_view>

namespace runnel {

/// A file that is written a piece at a time. Its errors name it.
class OutputFile {
 public:
  enum class Mode : uint8_t {
    replace,  // The file takes the place of any old one on `close`. Without that, it is thrown away.
    append,   // The file is made at once if it is missing, and readers see what has been flushed.
  };

  OutputFile(std::string path, Mode mode);
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  void write(std::string_view bytes);
  /// Writes all of a large file, from where its parts lie. The system is told the size first, and is handed many parts
  /// at once, which lets it use large pages and extents. Until it is flushed, a crash may leave zeros in their place.
  void write_whole(std::span<const std::string_view> parts);
  void flush();
  /// Nothing may be called after this.
  void close();

 private:
  std::string path_;
  std::string temporary_;  // Empty if the file is written in place.
  std::FILE* file_ = nullptr;
};

}  // namespace runnel
