// An .npz file is a zip archive of .npy files.

#include <zip.h>

#include <memory>

#include "runnel/cli/input_files.h"
#include "runnel/formats/npy_source.h"

namespace runnel::cli {
namespace {

constexpr std::string_view member_suffix = ".npy";

class Archive {
 public:
  struct Member {
    std::string name;
    uint64_t index;
    uint64_t size;
  };

  explicit Archive(std::string path) : path_(std::move(path)) {
    int code = 0;
    zip_.reset(zip_open(path_.c_str(), ZIP_RDONLY, &code));
    if (zip_) return;
    zip_error_t error;
    zip_error_init_with_code(&error, code);
    const std::string problem = zip_error_strerror(&error);
    zip_error_fini(&error);
    throw DataLoss("cannot read '{}': {}. If it is cut off, copy it again. Otherwise make it with numpy.savez.", path_,
                   problem);
  }

  std::vector<Member> arrays() const {
    std::vector<Member> members;
    for (int64_t index = 0; index < zip_get_num_entries(zip_.get(), 0); ++index) {
      zip_stat_t facts;
      if (zip_stat_index(zip_.get(), index, 0, &facts) != 0) throw_damaged(path_, zip_strerror(zip_.get()));
      std::string_view name = facts.name;
      if (!name.ends_with(member_suffix)) continue;
      name.remove_suffix(member_suffix.size());
      members.push_back({std::string(name), facts.index, facts.size});
    }
    return members;
  }

  FileValue read(const Member& member, const ModelTensor& input) const {
    const std::string source = fmt::format("{}[{}]", path_, member.name);
    check_decoded_size(fmt::format("'{}'", source), static_cast<double>(member.size));
    const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(zip_fopen_index(zip_.get(), member.index, 0),
                                                                 zip_fclose);
    if (!file) throw_damaged(source, zip_strerror(zip_.get()));
    const auto read_some = [&](std::span<std::byte> bytes) {
      constexpr size_t most = 1 << 18;  // So that the checksum finds them in the cache.
      const int64_t count = zip_fread(file.get(), bytes.data(), std::min(bytes.size(), most));
      if (count < 0) throw_damaged(source, zip_file_strerror(file.get()));
      return count;
    };
    const auto read_all = [&](uint64_t /*offset*/, std::span<std::byte> bytes) {
      while (!bytes.empty()) {
        const int64_t count = read_some(bytes);
        if (count == 0) throw_damaged(source, "it is shorter than the archive says");
        bytes = bytes.subspan(count);
      }
    };
    Tensor value = read_npy_from({source, member.size, read_all});
    // The checksum is compared when a read meets the end.
    if (std::byte extra{}; read_some({&extra, 1}) != 0) throw_damaged(source, "it is longer than the archive says");
    return {&input, std::move(value), source};
  }

 private:
  [[noreturn]] static void throw_damaged(const std::string& source, const char* problem) {
    throw DataLoss("cannot read '{}': {}. Copy or save it again.", source, problem);
  }

  std::string path_;
  std::unique_ptr<zip_t, void (*)(zip_t*)> zip_{nullptr, zip_discard};
};

}  // namespace

std::vector<FileValue> read_archive(const InputRequest& request) {
  const Archive archive(request.path);
  const std::vector<Archive::Member> members = archive.arrays();
  if (request.sole && members.size() == 1) return {archive.read(members[0], *request.sole)};
  std::vector<FileValue> values;
  std::vector<std::string> unused;
  for (const Archive::Member& member : members) {
    if (const ModelTensor* input = request.find(member.name)) {
      values.push_back(archive.read(member, *input));
    } else {
      unused.push_back(member.name);
    }
  }
  request.report_unused(!values.empty(), "arrays", unused);
  return values;
}

}  // namespace runnel::cli
