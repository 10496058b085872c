// Two files cannot be replaced at once. But a shard's name holds the number of shards, and the index gives that number,
// so new shards can be put beside the old under another count. Replacing the index then switches between them.

#include "runnel/formats/checkpoint_files.h"

#include <fnmatch.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <vector>

#include "runnel/base/file.h"
#include "runnel/base/folders.h"
#include "runnel/base/path_handle.h"
#include "runnel/formats/messages.h"
#include "runnel/formats/raw_bytes.h"
#include "runnel/formats/sorted_table.h"
#include "runnel/proto/model.pb.h"

namespace runnel {
namespace {

using Paths = std::vector<std::string>;

bool contains(const Paths& paths, const std::string& path) { return std::ranges::find(paths, path) != paths.end(); }

class Publisher {
 public:
  Publisher(const std::string& prefix, IndexBytes index)
      : prefix_(prefix), index_(index), folder_(join_path(folder_of(prefix), ".")) {
    folder_.lock();
    live_ = present_shards(prefix);
    is_replacing_ = !live_.empty();
  }

  const Paths& live_shards() const { return live_; }

  /// Makes `shards` the first of `count`, where the live checkpoint has none of those names. Any others are empty.
  void switch_to(std::span<const std::string> shards, int count) {
    Paths placed;
    for (int i = 0; i < count; ++i) {
      const std::string& path = placed.emplace_back(shard_path(prefix_, i, count));
      if (i < std::ssize(shards)) {
        place(shards[i], path);
      } else {
        std::remove(path.c_str());  // It might be a link, which writing would follow.
        write_file(path, {});
      }
    }
    const std::string index = scratch_path(prefix_);
    write_file(index, {index_(count)});
    for (const std::string& path : placed) flush(path);
    flush(index);
    flush_names();
    move_scratch(index, prefix_ + ".index");
    flush_names();
    for (const std::string& old : std::exchange(live_, placed)) {
      if (!contains(placed, old)) std::remove(old.c_str());
    }
  }

 private:
  // Only a checkpoint that takes the place of another is worth waiting for the disk.
  void flush(const std::string& path) const {
    if (is_replacing_) flush_to_disk(path);
  }
  void flush_names() const {
    if (is_replacing_) folder_.flush();
  }

  static void move_scratch(const std::string& scratch, const std::string& to) {
    const int problem = std::rename(scratch.c_str(), to.c_str()) == 0 ? 0 : errno;
    std::remove(scratch.c_str());  // It also stays if both were names of one file.
    if (problem != 0) throw Unknown("cannot write '{}': {}", to, std::generic_category().message(problem));
  }

  /// Moves a file, or gives it a second name if the live checkpoint needs it.
  void place(const std::string& from, const std::string& to) const {
    std::error_code problem;
    const bool is_live = std::ranges::any_of(
        live_, [&](const std::string& live) { return std::filesystem::equivalent(live, from, problem); });
    if (!is_live && std::rename(from.c_str(), to.c_str()) == 0) return;
    const std::string scratch = scratch_path(prefix_);
    if (link(from.c_str(), scratch.c_str()) != 0 && !std::filesystem::copy_file(from, scratch, problem)) {
      std::remove(scratch.c_str());
      throw Unknown("cannot move '{}' to '{}': {}", from, to, problem.message());
    }
    move_scratch(scratch, to);
    if (!is_live) std::remove(from.c_str());
  }

  const std::string& prefix_;
  IndexBytes index_;
  PathHandle folder_;
  Paths live_;
  bool is_replacing_ = false;
};

}  // namespace

std::string shard_path(const std::string& prefix, int shard, int shard_count) {
  return fmt::format("{}.data-{:05}-of-{:05}", prefix, shard, shard_count);
}

Paths present_shards(const std::string& prefix) {
  Paths shards;
  proto::BundleHeaderProto header;
  try {
    if (!file_exists(prefix + ".index") || !parse_message(read_sorted_table(prefix + ".index")[""], header)) return {};
  } catch (const DataLoss&) {
    return {};
  }
  for (int i = 0; i < header.num_shards() && file_exists(shard_path(prefix, i, header.num_shards())); ++i) {
    shards.push_back(shard_path(prefix, i, header.num_shards()));
  }
  return shards;
}

void flush_to_disk(const std::string& path) { PathHandle(path).flush(); }

uint32_t crc32c_of_variant(std::string_view message, uint32_t before) {
  std::string length;
  append_little_endian(length, uint64_t{message.size()});
  return crc32c(message, crc32c(length, before));
}

std::string scratch_path(const std::string& prefix) {
  static std::atomic<uint64_t> count = 0;
  return fmt::format("{}.{}-{}.new", prefix, getpid(), count++);
}

bool is_scratch_path(const std::string& prefix, const std::string& path) {
  return path.starts_with(prefix) && fnmatch(".[0-9]*-[0-9]*.new", path.c_str() + prefix.size(), 0) == 0;
}

void publish_checkpoint(const std::string& prefix, std::span<const std::string> shards, IndexBytes index) {
  if (folder_exists(prefix + ".index")) throw FailedPrecondition("'{}.index' is a folder", prefix);
  Publisher publisher(prefix, index);
  const int count = static_cast<int>(shards.size());
  if (!contains(publisher.live_shards(), shard_path(prefix, 0, count))) return publisher.switch_to(shards, count);
  publisher.switch_to(shards, count + 1);
  const Paths staged(publisher.live_shards().begin(), publisher.live_shards().begin() + count);
  publisher.switch_to(staged, count);
}

}  // namespace runnel
