#include "runnel/base/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <filesystem>
#include <system_error>
#include <vector>

#include "runnel/base/error.h"
#include "runnel/base/memory_folder.h"
#include "runnel/base/output_file.h"

namespace runnel {
namespace {

Code code_of_errno(int number) {
  switch (number) {
    case ENOENT:
      return Code::not_found;
    case EACCES:
    case EPERM:
    case EROFS:
      return Code::permission_denied;
    case EEXIST:
      return Code::already_exists;
    case EISDIR:
    case ENOTDIR:
      return Code::failed_precondition;
    case ENOSPC:
    case EDQUOT:
    case EFBIG:
    case EMFILE:
    case ENFILE:
      return Code::resource_exhausted;
    case ENAMETOOLONG:
      return Code::invalid_argument;
    default:
      return Code::unknown;
  }
}

[[noreturn]] void throw_errno(int number, std::string_view action, const std::string& path) {
  throw_error(code_of_errno(number),
              fmt::format("cannot {} '{}': {}", action, path, std::generic_category().message(number)));
}

/// The system would stop at a zero byte, and so use some other file.
const char* system_path(const std::string& path) {
  if (path.find('\0') != std::string::npos) throw InvalidArgument("path {:?} has a zero byte in it", path);
  return path.c_str();
}

const char* writable_path(const std::string& path) {
  if (is_memory_path(path)) throw_errno(EROFS, "write", path);
  return system_path(path);
}

/// Stands for the descriptor of a file in a `MemoryFolder`.
constexpr int in_memory = -1;

MemoryFile memory_file(const std::string& path) {
  std::optional<MemoryFile> file = find_memory_file(path);
  if (!file) throw_errno(ENOENT, "open", path);
  return *std::move(file);
}

mode_t type_of(const std::string& path) {
  if (is_memory_path(path)) {
    if (find_memory_file(path)) return S_IFREG;
    return list_memory_folder(path).empty() ? 0 : S_IFDIR;
  }
  struct stat facts{};
  return stat(system_path(path), &facts) == 0 ? facts.st_mode & S_IFMT : 0;
}

/// Whether the path is a device, a pipe or a link to something, which a new file must not take the place of.
bool is_written_in_place(const std::string& path) {
  struct stat facts{};
  return lstat(writable_path(path), &facts) == 0 && !S_ISREG(facts.st_mode) && type_of(path) != 0;
}

}  // namespace

InputFile::InputFile(std::string path) : path_(std::move(path)), descriptor_(in_memory) {
  if (is_memory_path(path_)) {
    size_ = memory_file(path_).bytes.size();
    return;
  }
  // Without O_NONBLOCK, opening a pipe would wait for its writer.
  descriptor_ = open(system_path(path_), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor_ < 0) throw_errno(errno, "open", path_);
  struct stat facts{};
  if (fstat(descriptor_, &facts) != 0 || !S_ISREG(facts.st_mode)) {
    close(descriptor_);
    throw FailedPrecondition("cannot read '{}': it is {}", path_,
                             S_ISDIR(facts.st_mode) ? "a folder" : "not a regular file");
  }
  size_ = facts.st_size;
}

InputFile::~InputFile() {
  if (descriptor_ != in_memory) close(descriptor_);
}

void InputFile::check_holds(uint64_t offset, uint64_t count) const {
  if (offset > size_ || count > size_ - offset) {
    throw DataLoss("'{}' is cut off: it has {} bytes, and {} are needed from byte {}. Copy or save it again.", path_,
                   size_, count, offset);
  }
}

void InputFile::read(uint64_t offset, std::span<std::byte> bytes) const {
  check_holds(offset, bytes.size());
  if (descriptor_ == in_memory) {
    const MemoryFile file = memory_file(path_);
    file.bytes.copy(reinterpret_cast<char*>(bytes.data()), bytes.size(), offset);
    return;
  }
  while (!bytes.empty()) {
    const ssize_t count = pread(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count == 0) throw DataLoss("'{}' became shorter while it was being read", path_);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw_errno(errno, "read", path_);
    offset += count;
    bytes = bytes.subspan(count);
  }
}

std::string InputFile::read(uint64_t offset, uint64_t count) const {
  check_holds(offset, count);
  std::string bytes(count, '\0');
  read(offset, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

std::string read_file(const std::string& path) {
  const InputFile file(path);
  return file.read(0, file.size());
}

OutputFile::OutputFile(std::string path, Mode mode) : path_(std::move(path)) {
  static std::atomic<uint64_t> files_written = 0;
  if (!is_written_in_place(path_) && mode == Mode::replace) {
    temporary_ = fmt::format("{}.{}-{}.tmp", path_, getpid(), files_written++);
  }
  file_ = std::fopen((temporary_.empty() ? path_ : temporary_).c_str(), mode == Mode::append ? "abe" : "wbe");
  if (!file_) throw_errno(errno, "write", path_);
}

OutputFile::~OutputFile() {
  if (file_) std::fclose(file_);
  if (!temporary_.empty()) std::remove(temporary_.c_str());
}

void OutputFile::write(std::string_view bytes) {
  if (!bytes.empty() && std::fwrite(bytes.data(), bytes.size(), 1, file_) != 1) throw_errno(errno, "write", path_);
}

void OutputFile::write_whole(std::span<const std::string_view> parts) {
  std::vector<iovec> pieces;
  size_t bytes = 0;
  for (const std::string_view part : parts) {
    if (!part.empty()) pieces.push_back({const_cast<char*>(part.data()), part.size()});
    bytes += part.size();
  }
  // Not every file system can, and one that is full says so again below.
  [[maybe_unused]] const int refused = fallocate(fileno(file_), FALLOC_FL_KEEP_SIZE, 0, static_cast<off_t>(bytes));
  for (std::span<iovec> left = pieces; !left.empty();) {
    const ssize_t count = writev(fileno(file_), left.data(), static_cast<int>(std::min<size_t>(left.size(), IOV_MAX)));
    if (count < 0 && errno != EINTR) throw_errno(errno, "write", path_);
    for (size_t written = std::max<ssize_t>(count, 0); written > 0;) {
      const size_t taken = std::min(written, left[0].iov_len);
      left[0] = {static_cast<char*>(left[0].iov_base) + taken, left[0].iov_len - taken};
      if (left[0].iov_len == 0) left = left.subspan(1);
      written -= taken;
    }
  }
}

void OutputFile::flush() {
  if (std::fflush(file_) != 0) throw_errno(errno, "write", path_);
}

void OutputFile::close() {
  if (std::fclose(std::exchange(file_, nullptr)) != 0) throw_errno(errno, "write", path_);
  if (!temporary_.empty() && std::rename(temporary_.c_str(), path_.c_str()) != 0) throw_errno(errno, "write", path_);
  temporary_.clear();
}

void write_file(const std::string& path, std::initializer_list<std::string_view> parts) {
  OutputFile file(path, OutputFile::Mode::replace);
  for (const std::string_view part : parts) file.write(part);
  file.close();
}

bool file_exists(const std::string& path) { return type_of(path) == S_IFREG; }

bool folder_exists(const std::string& path) { return type_of(path) == S_IFDIR; }

void create_folders(const std::string& path) {
  std::error_code problem;
  std::filesystem::create_directories(writable_path(path), problem);
  if (problem) throw_errno(problem.value(), "make the folder", path);
}

std::string join_path(std::string_view folder, std::string_view name) {
  return fmt::format("{}{}{}", folder, folder.empty() || folder.ends_with('/') ? "" : "/", name);
}

}  // namespace runnel
