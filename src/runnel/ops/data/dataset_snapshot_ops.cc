// Saving a dataset's elements and loading them, and snapshots, which do whichever is needed.

#include <algorithm>
#include <chrono>
#include <set>

#include "runnel/base/file.h"
#include "runnel/base/folders.h"
#include "runnel/base/hash.h"
#include "runnel/ops/data/archive.h"
#include "runnel/ops/data/chunk_folder.h"
#include "runnel/ops/data/fingerprint.h"
#include "runnel/ops/data/stages.h"
#include "runnel/ops/data/storing.h"

namespace runnel {
namespace datasets {
namespace {

const std::string& text_attr(const Arguments& a, std::string_view name) { return a.attrs().get<std::string>(name); }

/// The op's `path`. An empty one would scatter files in the working folder.
SnapshotFolder folder_at_path(const Arguments& a) {
  if (a.text("path").empty()) throw InvalidArgument("path must name a folder");
  return {a.text("path"), FolderAccess(a, "path")};
}

/// A folder within that, behind the prefix in one of the op's attributes.
SnapshotFolder folder_named(const Arguments& a, const std::string& name, std::string_view prefix_attr) {
  const SnapshotFolder outer = folder_at_path(a);
  const std::string& prefix = text_attr(a, prefix_attr);
  const std::string path = join_path(outer.path(), name);
  if (prefix.empty()) return {path, outer.access()};
  return {join_path(prefix, path), FolderAccess(a.kernel().resources())};
}

/// What `combine` makes of a dataset whose elements are the datasets of the shards.
Source combined_shards(Context& context, const Callable& combine, const SnapshotFolder& folder,
                       const SnapshotMetadata& metadata, StoredElements shard) {
  shard.format = ElementFormat::named(shard.format.compression_name(), metadata.version);
  std::vector<std::string> paths = folder.shard_paths(metadata);
  // Only the total is recorded, and TensorFlow's snapshots leave even that at 0.
  if (metadata.count > 0) shard.tally = std::make_shared<ShardTally>(folder.path(), paths.size(), metadata.count);
  std::vector<Element> shards;
  for (std::string& path : paths) {
    shard.path = std::move(path);
    shards.push_back({dataset_of(shard, folder.access())});
  }
  const Tensor all = dataset_of_elements(std::move(shards), {{DType::variant, {}}});
  const DatasetPtr combined = dataset_from(context, BoundFunction(context, combine), {all});
  check_fits(combined->specs, shard.specs);
  return combined->source;
}

Source saving(Arguments& a) {
  const DatasetPtr input = a.dataset();
  StoragePlan plan{.input = input->source,
                   .writing = {.folder = folder_at_path(a),
                               .format = ElementFormat::named(text_attr(a, "compression")),
                               .types = types_of(input->specs),
                               .replaces = true}};
  if (a.attrs().get<bool>("use_shard_func")) plan.choose_shard = a.function("shard_func", "shard_func_other_args");
  return storing(std::move(plan));
}

void save(Arguments& a) {
  Context context = a.context();
  Stream stream(saving(a), context);
  for (Element element; stream.next(context, element);) {
  }
}

Source load(Arguments& a) {
  const SnapshotFolder folder = folder_at_path(a);
  const std::optional<SnapshotMetadata> metadata = folder.finished_with(a.specs);
  if (!metadata) throw NotFound("'{}' does not hold a dataset that was saved to its end", folder.path());
  const auto open = [folder, metadata = *metadata, combine = a.function("reader_func", "reader_func_other_args"),
                     shard = StoredElements{.format = ElementFormat::named(text_attr(a, "compression")),
                                            .specs = a.specs}](Context& context) {
    return combined_shards(context, combine, folder, metadata, shard).parts().open(context);
  };
  return {{open, fixed_count(metadata->count < 0 ? uncounted : metadata->count)}};
}

Source snapshot(Arguments& a) {
  const std::string& compression = text_attr(a, "compression");
  const ElementFormat format = ElementFormat::named(compression == "AUTO" ? "SNAPPY" : compression);
  const uint64_t hash = a.attrs().get<bool>("hash_valid")
                            ? static_cast<uint64_t>(a.attrs().get<int64_t>("hash"))
                            : hash_combine(fingerprint_of(*a.dataset()), static_cast<size_t>(format.codec));
  const std::string name = fmt::format("{}", hash);
  const auto find =
      [folder = folder_named(a, name, "reader_prefix"), combine = a.function("reader_func", "reader_func_other_args"),
       shard = StoredElements{.format = format, .specs = a.specs}](Context& context) -> std::optional<Replay> {
    const std::optional<SnapshotMetadata> whole = folder.finished_with(shard.specs);
    if (!whole) return std::nullopt;
    return Replay{whole->run, combined_shards(context, combine, folder, *whole, shard)};
  };
  return storing({.input = a.input(),
                  .find = find,
                  .writing = {.folder = folder_named(a, name, "writer_prefix"),
                              .format = format,
                              .types = types_of(a.specs),
                              .graph_hash = name},
                  .choose_shard = a.function("shard_func", "shard_func_other_args")});
}

/// How the first kind of snapshot finds its elements. Its files are all in the folder of the run.
decltype(StoragePlan::find) early_snapshot_finder(const Arguments& a, const SnapshotFolder& folder, bool must_find) {
  StoredElements files{.specs = a.specs};
  if (a.attrs().get<bool>("shuffle_on_read")) {
    files.shuffle_seed =
        static_cast<uint64_t>(a.attrs().get<int64_t>("seed")) + static_cast<uint64_t>(a.attrs().get<int64_t>("seed2"));
  }
  return [folder, files, must_find, compression = text_attr(a, "compression")](Context&) -> std::optional<Replay> {
    const std::optional<SnapshotMetadata> whole = folder.finished_with(files.specs);
    if (!whole && must_find) throw NotFound("mode is \"read\", but '{}' holds no finished snapshot", folder.path());
    if (!whole) return std::nullopt;
    StoredElements run = files;
    run.path = folder.run_path(whole->run);
    run.format = ElementFormat::named(compression, whole->version);
    return Replay{whole->run, source_of(std::move(run), folder.access())};
  };
}

/// A lock shows whether another writer is at work, so `pending_snapshot_expiry_seconds` is not needed.
Source early_snapshot(Arguments& a) {
  const std::string mode = text_attr(a, "mode").empty() ? "auto" : text_attr(a, "mode");
  if (mode != "auto" && mode != "read" && mode != "write" && mode != "passthrough") {
    throw InvalidArgument(R"(mode must be "auto", "read", "write" or "passthrough", not {:?})", mode);
  }
  const ElementFormat format = ElementFormat::named(text_attr(a, "compression"), 1);
  if (mode == "passthrough") return unchanged(a.input());
  const std::string& given_name = text_attr(a, "snapshot_name");
  if (given_name.find('/') != std::string::npos) throw InvalidArgument("snapshot_name {:?} has a slash", given_name);
  const std::string name =
      given_name.empty()
          ? fmt::format("{:016x}", hash_combine(fingerprint_of(*a.dataset()), static_cast<size_t>(format.codec)))
          : "custom-" + given_name;
  StoragePlan plan{.input = a.input(),
                   .writing = {.folder = folder_named(a, name, "writer_path_prefix"),
                               .format = format,
                               .types = types_of(a.specs),
                               .replaces = mode == "write",
                               .graph_hash = name,
                               .final_name = given_name.empty() ? "" : "custom"}};
  if (const auto bytes = a.attrs().get<int64_t>("shard_size_bytes"); bytes > 0) plan.writing.file_bytes = bytes;
  if (mode != "write") {
    plan.find = early_snapshot_finder(a, folder_named(a, name, "reader_path_prefix"), mode == "read");
    plan.should_write = [folder = plan.writing.folder] { return !folder.sweep(); };
  }
  return storing(std::move(plan));
}

Source shard_elements(Arguments& a) {
  const Tensor arguments[] = {a.scalar("shard_dir"), a.scalar("start_index")};
  return source_of(stored_elements_of(a.attrs(), arguments), FolderAccess(a, "shard_dir"));
}

Source chunk_elements(Arguments& a) {
  return source_of(stored_elements_of(a.attrs(), {&a.scalar("chunk_file"), 1}), FolderAccess(a, "chunk_file"));
}

Source datasets_as_elements(Arguments& a) {
  std::vector<Element> elements;
  for (const Tensor& handle : a.list("inputs")) {
    dataset_in(handle);
    elements.push_back({handle});
  }
  a.specs = {{DType::variant, {}}};
  return source_of_elements(std::move(elements));
}

/// It ends after an error in the snapshot.
class ListingChunks final : public Cursor {
 public:
  ListingChunks(Context& /*context*/, ChunkFolder folder) : folder_(std::move(folder)) {}

  bool next(Context& context, Element& element) override {
    while (given_ == std::ssize(names_)) {
      if (is_done_) return false;
      look();
      if (given_ == std::ssize(names_) && !is_done_) wait(context);
    }
    element.push_back(scalar(join_path(folder_.chunks(), names_[given_++])));
    return true;
  }
  void transfer(Archive& archive) override {
    archive(is_done_, names_);
    archive.bounded(given_, std::ssize(names_));
  }

 private:
  void look() {
    is_done_ = true;
    folder_.check_has_not_failed();
    // Asked before the listing, or the last chunks could be missed.
    const bool is_done = folder_.is_done();
    const std::set<std::string> known(names_.begin(), names_.end());
    for (std::string& name : folder_.names()) {
      if (!known.contains(name)) names_.push_back(std::move(name));
    }
    is_done_ = is_done;
  }

  /// Other processes write the files, so nothing says when to look again.
  static void wait(Context& context) {
    constexpr auto interval = std::chrono::milliseconds(50);
    Resources& resources = context.runner->resources;
    const uint64_t epoch = resources.epoch();
    context.caller.check_still_wanted();
    resources.wait(epoch, std::chrono::steady_clock::now() + interval);
  }

  ChunkFolder folder_;
  bool is_done_ = false;
  std::vector<std::string> names_;
  int64_t given_ = 0;
};

Source chunk_paths(Arguments& a) {
  const ChunkFolder folder{a.text("snapshot_path"), FolderAccess(a, "snapshot_path")};
  a.specs = {{DType::string, {}}};
  return {{opener<ListingChunks>(folder), fixed_count(folder.is_done() ? std::ssize(folder.names()) : uncounted)}};
}

}  // namespace
}  // namespace datasets

OpTable dataset_snapshot_ops() {
  using namespace datasets;
  return {data_op("SaveDataset", gives_scalars, save),
          dataset_op("SaveDatasetV2", saving),
          dataset_op("LoadDataset", load),
          dataset_op("SnapshotDataset", early_snapshot),
          dataset_op("SnapshotDatasetV2", snapshot),
          dataset_op("SnapshotDatasetReader", shard_elements),
          dataset_op("SnapshotNestedDatasetReader", datasets_as_elements),
          dataset_op("SnapshotChunkDataset", chunk_elements),
          dataset_op("ListSnapshotChunksDataset", chunk_paths)};
}

}  // namespace runnel
