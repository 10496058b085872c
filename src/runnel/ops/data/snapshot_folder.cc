#include "runnel/ops/data/snapshot_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <filesystem>

#include "runnel/base/file.h"
#include "runnel/base/folders.h"
#include "runnel/formats/checkpoint_files.h"
#include "runnel/formats/raw_bytes.h"
#include "runnel/formats/wire_fields.h"
#include "runnel/ops/data/archive.h"
#include "runnel/ops/random/random_stream.h"

namespace runnel::datasets {
namespace {

constexpr std::string_view shard_ending = ".shard";

// Files in a run that is not whole yet. Its writer holds a lock on the first, and makes the second when it is paused.
constexpr std::string_view unfinished_mark = "runnel.unfinished";
constexpr std::string_view paused_mark = "runnel.paused";

/// Of SnapshotMetadataRecord.
enum MetadataField : uint16_t {
  hash_field = 1,
  run_field = 2,
  time_field = 3,
  version_field = 4,
  types_field = 5,
  count_field = 6,
  finished_field = 1000
};

std::string serialize_finished(const SnapshotMetadata& metadata) {
  std::string types;
  for (const DType dtype : metadata.types) append_varint(types, static_cast<uint64_t>(dtype));
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return FieldWriter()
      .text(hash_field, metadata.graph_hash)
      .text(run_field, metadata.run)
      .integer(time_field, std::chrono::duration_cast<std::chrono::microseconds>(now).count())
      .integer(version_field, metadata.version)
      .text(types_field, types)
      .integer(count_field, metadata.count)
      .integer(finished_field, 1)
      .take();
}

std::optional<SnapshotMetadata> parse_if_finished(std::string_view message) {
  SnapshotMetadata metadata;
  bool is_finished = false;
  const auto add_types = [&](std::string_view packed) {
    for (ByteReader reader(packed); !reader.rest().empty();) {
      metadata.types.push_back(dtype_from_number(static_cast<int>(reader.varint())));
    }
  };
  FieldReader::for_each(message, "SnapshotMetadataRecord", [&](FieldReader& field) {
    return field.text(hash_field, metadata.graph_hash) || field.text(run_field, metadata.run) ||
           field.integer(version_field, metadata.version) || field.message(types_field, add_types) ||
           field.integer(count_field, metadata.count) || field.integer(finished_field, is_finished);
  });
  return is_finished ? std::optional(std::move(metadata)) : std::nullopt;
}

/// What cannot be removed only takes up room.
void remove_folder(const std::string& path) {
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
}

}  // namespace

/// A lock on a run's mark. The system frees it when its process ends, however that happens.
class RunLock {
 public:
  /// The run's writer makes the mark and waits for the lock. Anyone else only tries.
  RunLock(const std::string& mark, bool is_writer)
      : descriptor_(
            open(mark.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | (is_writer ? O_CREAT : 0), 0666)) {
    if (descriptor_ < 0) return;
    is_held_ = flock(descriptor_, is_writer ? LOCK_EX : LOCK_EX | LOCK_NB) == 0;
    is_held_by_another_ = !is_held_ && errno == EWOULDBLOCK;
  }
  ~RunLock() {
    if (descriptor_ < 0) return;
    if (is_held_) flock(descriptor_, LOCK_UN);  // A forked child may have a copy of the descriptor.
    close(descriptor_);
  }
  RunLock(const RunLock&) = delete;
  RunLock& operator=(const RunLock&) = delete;

  /// Both are false if there is no mark, or the file system has no locks.
  bool is_held() const { return is_held_; }
  bool is_held_by_another() const { return is_held_by_another_; }

 private:
  int descriptor_;
  bool is_held_ = false;
  bool is_held_by_another_ = false;
};

std::string SnapshotFolder::metadata_path() const { return join_path(path_, "snapshot.metadata"); }

std::string SnapshotFolder::run_path(const std::string& run) const {
  if (run.empty() || run == "." || run == ".." || run.find('/') != std::string::npos) {
    throw DataLoss("{:?} cannot be the name of a run in '{}'", run, path_);
  }
  return join_path(path_, run);
}

std::string SnapshotFolder::shard_path(const std::string& run, int64_t shard, int64_t version) const {
  if (version < ElementFormat::latest) return run_path(run);
  return join_path(run_path(run), fmt::format("{:08}{}", static_cast<uint64_t>(shard), shard_ending));
}

std::optional<SnapshotMetadata> SnapshotFolder::finished() const {
  const std::string path = access_.to_read(metadata_path());
  if (!file_exists(path)) return std::nullopt;
  const std::string message = read_file(path);
  try {
    return parse_if_finished(message);
  } catch (const Error& error) {
    throw DataLoss("'{}' is damaged: {}", path, error.message());
  }
}

std::optional<SnapshotMetadata> SnapshotFolder::finished_with(const std::vector<TensorSpec>& specs) const {
  std::optional<SnapshotMetadata> metadata = finished();
  if (!metadata || metadata->types.empty() || metadata->types == types_of(specs)) return metadata;
  const auto listed = [](const std::vector<DType>& types) {
    std::string text;
    for (const DType dtype : types) text += fmt::format("{}{}", text.empty() ? "" : ", ", dtype);
    return text;
  };
  throw InvalidArgument("'{}' holds elements of ({}), but the dataset's are of ({}). Remove it, or use another path.",
                        path_, listed(metadata->types), listed(types_of(specs)));
}

std::vector<std::string> SnapshotFolder::shard_paths(const SnapshotMetadata& metadata) const {
  const std::string run = access_.to_read(run_path(metadata.run));
  std::vector<std::string> paths = names_ending_in(shard_ending, run);
  if (paths.empty() && metadata.count > 0) throw NotFound("cannot find the shards of '{}' in '{}'", path_, run);
  for (std::string& path : paths) path = join_path(run, path);
  return paths;
}

bool SnapshotFolder::sweep(bool is_finished) const {
  access_.to_write(metadata_path());
  bool has_writer = false;
  for (const std::string& name : list_folder(path_)) {
    const std::string run = join_path(path_, name);
    const std::string mark = join_path(run, unfinished_mark);
    if (!file_exists(mark)) continue;
    const RunLock lock(access_.to_write(mark), /*is_writer=*/false);
    has_writer |= lock.is_held_by_another();
    // A writer that has just finished removed its mark before it let go of the lock.
    const bool is_abandoned = lock.is_held() && file_exists(mark);
    if (is_abandoned && (is_finished || !file_exists(join_path(run, paused_mark)))) remove_folder(run);
  }
  return has_writer;
}

void WriterPlace::transfer(Archive& archive) {
  archive(run, shards, file_counts);
  archive.bounded(count);
  if (shards.size() != file_counts.size()) throw DataLoss("the iterator's state is damaged where it lists shards");
}

SnapshotWriter::SnapshotWriter(WriterOptions options)
    : options_(std::move(options)), run_(fmt::format("{}", unpredictable_stream().key)) {
  const SnapshotFolder& folder = options_.folder;
  folder.sweep();
  const std::string mark = folder.access().to_write(join_path(folder.run_path(run_), unfinished_mark));
  create_folder_of(mark);
  lock_ = std::make_unique<RunLock>(mark, /*is_writer=*/true);
}

SnapshotWriter::~SnapshotWriter() {
  shards_.clear();
  if (!stays_) remove_folder(join_path(options_.folder.path(), run_));
}

std::string SnapshotWriter::file_path(const std::string& run, int64_t shard, int64_t number) const {
  return join_path(options_.folder.shard_path(run, shard, options_.format.version),
                   fmt::format("{:08}{}", number, StoredElements::file_ending));
}

std::string SnapshotWriter::next_file(int64_t shard) {
  std::string path = options_.folder.access().to_write(file_path(run_, shard, shards_[shard].closed_files));
  create_folder_of(path);
  return path;
}

void SnapshotWriter::close(int64_t number, Shard& shard) const {
  if (!shard.file) return;
  shard.file->close();
  shard.file.reset();
  const std::string path = file_path(run_, number, shard.closed_files++);
  flush_to_disk(path);
  flush_to_disk(folder_of(path));
}

void SnapshotWriter::write(int64_t shard, const Element& element) {
  Shard& state = shards_[shard];
  ElementWriter& file = state.file ? *state.file : state.file.emplace(next_file(shard), options_.format);
  file.write(element);
  ++count_;
  if (file.offset() >= options_.file_bytes) close(shard, state);
}

void SnapshotWriter::finish() {
  if (options_.replaces || !options_.folder.finished()) {
    publish();
  } else {
    stays_ = false;
  }
  options_.folder.sweep(/*is_finished=*/true);
}

void SnapshotWriter::publish() {
  for (auto& [number, shard] : shards_) close(number, shard);
  const SnapshotFolder& folder = options_.folder;
  const std::string metadata_path = folder.access().to_write(folder.metadata_path());
  const std::string run = folder.run_path(run_);
  for (const std::string_view mark : {paused_mark, unfinished_mark}) std::remove(join_path(run, mark).c_str());
  flush_to_disk(run);
  if (!options_.final_name.empty()) {
    const std::string target = folder.access().to_write(folder.run_path(options_.final_name));
    std::remove(metadata_path.c_str());
    remove_folder(target);
    if (std::rename(run.c_str(), target.c_str()) != 0) {
      throw Unknown("cannot move '{}' to '{}': {}", run, target, std::generic_category().message(errno));
    }
    run_ = options_.final_name;
  }
  // The run's name must reach the disk before the metadata that names it.
  flush_to_disk(folder.path());
  write_file(metadata_path,
             {serialize_finished({options_.graph_hash, run_, options_.format.version, options_.types, count_})});
  stays_ = true;
  flush_to_disk(metadata_path);
  flush_to_disk(folder.path());
}

WriterPlace SnapshotWriter::pause() {
  WriterPlace place{.run = run_, .count = count_};
  for (auto& [number, shard] : shards_) {
    close(number, shard);
    place.shards.push_back(number);
    place.file_counts.push_back(shard.closed_files);
  }
  if (!stays_) write_file(join_path(options_.folder.run_path(run_), paused_mark), {});
  stays_ = true;
  flush_to_disk(options_.folder.run_path(run_));
  flush_to_disk(options_.folder.path());
  return place;
}

bool SnapshotWriter::resume(const WriterPlace& place) {
  for (size_t i = 0; i < place.shards.size(); ++i) {
    const int64_t shard = place.shards[i];
    for (int64_t& done = shards_[shard].closed_files; done < place.file_counts[i]; ++done) {
      const std::string from = options_.folder.access().to_read(file_path(place.run, shard, done));
      if (!file_exists(from)) return false;
      const std::string to = next_file(shard);
      std::error_code problem;
      if (link(from.c_str(), to.c_str()) != 0 && !std::filesystem::copy_file(from, to, problem)) {
        throw Unknown("cannot copy '{}' to '{}': {}", from, to, problem.message());
      }
    }
  }
  count_ = place.count;
  return true;
}

}  // namespace runnel::datasets
