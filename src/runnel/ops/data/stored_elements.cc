#include "runnel/ops/data/stored_elements.h"

#include <algorithm>
#include <random>

#include "runnel/base/file.h"
#include "runnel/base/folders.h"
#include "runnel/ops/data/archive.h"
#include "runnel/ops/random/random_stream.h"

namespace runnel::datasets {
namespace {

constexpr std::string_view shard_op = "SnapshotDatasetReader";
constexpr std::string_view chunk_op = "SnapshotChunkDataset";

/// After an error in a file it goes on with the next one.
class ReadingElements final : public Cursor {
 public:
  ReadingElements(Context& /*context*/, std::shared_ptr<const StoredElements> stored, FolderAccess access)
      : stored_(std::move(stored)), access_(std::move(access)), seed_(stored_->shuffle_seed.value_or(0)) {
    if (stored_->shuffle_seed == 0U) seed_ = unpredictable_stream().key;
  }

  bool next(Context& context, Element& element) override {
    if (!std::exchange(has_listed_, true)) list();
    while (read(element)) {
      if (++read_ > stored_->skipped) {
        check_fits(element, stored_->specs);
        return true;
      }
      element.clear();
      context.caller.check_still_wanted();
    }
    if (stored_->tally && !std::exchange(is_counted_, true)) stored_->tally->add(stored_->path, read_);
    return false;
  }

  void transfer(Archive& archive) override {
    bool is_open = file_.has_value();
    uint64_t offset = file_ ? file_->offset() : 0;
    archive(has_listed_, seed_, is_open, offset);
    if (archive.is_restoring() && has_listed_) list();
    archive.bounded(opened_, std::ssize(paths_));
    archive.bounded(read_);
    if (archive.is_restoring() && is_open && opened_ > 0) open(opened_ - 1).advance_to(offset);
  }

 private:
  void list() {
    if (!stored_->is_folder) {
      paths_ = {stored_->path};
      return;
    }
    const std::string folder = access_.to_read(stored_->path);
    for (const std::string& name : names_ending_in(StoredElements::file_ending, folder)) {
      paths_.push_back(join_path(folder, name));
    }
    if (paths_.empty() && !(stored_->tally && stored_->tally->total() == 0) && !folder_exists(folder)) {
      throw NotFound("cannot find the folder '{}' of a snapshot", folder);
    }
    if (stored_->shuffle_seed) std::ranges::shuffle(paths_, std::mt19937(static_cast<uint32_t>(seed_)));
  }

  ElementReader& open(int64_t index) {
    return file_.emplace(access_.to_read(paths_[index]), stored_->format, types_of(stored_->specs));
  }

  bool read(Element& element) {
    while (file_ || opened_ < std::ssize(paths_)) {
      ElementReader& file = file_ ? *file_ : open(opened_++);
      try {
        if (file.next(element)) return true;
      } catch (const Error&) {
        file_.reset();
        throw;
      }
      file_.reset();
    }
    return false;
  }

  std::shared_ptr<const StoredElements> stored_;
  FolderAccess access_;
  uint64_t seed_;
  bool has_listed_ = false;
  bool is_counted_ = false;
  std::vector<std::string> paths_;
  int64_t opened_ = 0;
  int64_t read_ = 0;
  std::optional<ElementReader> file_;
};

}  // namespace

FolderAccess::FolderAccess(const Arguments& a, std::string_view input)
    : guard_(a.kernel().resources()), is_trusted_(PathGuard(a.kernel(), a.position(input)).trusts(a.text(input))) {}

std::string FolderAccess::to_read(std::string path) const {
  if (!is_trusted_) guard_.check_read(path);
  return path;
}

std::string FolderAccess::to_write(std::string path) const {
  if (!is_trusted_) guard_.check_write(path);
  return path;
}

void ShardTally::add(const std::string& shard, int64_t count) {
  const std::scoped_lock lock(mutex_);
  found_ += count - std::exchange(counts_[shard], count);
  if (counts_.size() == shards_ && found_ != total_) {
    throw DataLoss("'{}' holds {} elements, but {} were written there", folder_, found_, total_);
  }
}

std::vector<DType> types_of(const std::vector<TensorSpec>& specs) {
  std::vector<DType> types(specs.size());
  std::ranges::transform(specs, types.begin(), &TensorSpec::dtype);
  return types;
}

std::vector<std::string> names_ending_in(std::string_view ending, const std::string& folder) {
  std::vector<std::string> names = list_folder(folder);
  std::erase_if(names, [&](const std::string& name) { return !name.ends_with(ending); });
  std::ranges::sort(names);
  return names;
}

Source source_of(StoredElements stored, FolderAccess access) {
  if (stored.specs.empty()) throw InvalidArgument("the elements of a snapshot need at least one component");
  return {{opener<ReadingElements>(std::make_shared<const StoredElements>(std::move(stored)), std::move(access))}};
}

Tensor dataset_of(const StoredElements& stored, FolderAccess access) {
  std::vector<Shape> shapes(stored.specs.size());
  std::ranges::transform(stored.specs, shapes.begin(), &TensorSpec::shape);
  Attrs attrs{{"output_types", types_of(stored.specs)},
              {"output_shapes", std::move(shapes)},
              {"compression", stored.format.compression_name()}};
  auto dataset = std::make_shared<Dataset>(source_of(stored, std::move(access)));
  dataset->arguments = {scalar(stored.path)};
  if (stored.is_folder) {
    attrs.set("version", stored.format.version);
    dataset->arguments.push_back(scalar(stored.skipped));
  }
  dataset->specs = stored.specs;
  dataset->op = &op_named(stored.is_folder ? shard_op : chunk_op);
  dataset->attrs = std::make_shared<const Attrs>(std::move(attrs));
  dataset->refuses_global_shuffle = true;
  return scalar(Variant{std::move(dataset)});
}

StoredElements stored_elements_of(const Attrs& attrs, std::span<const Tensor> arguments) {
  const bool is_folder = arguments.size() > 1;
  const int64_t version = is_folder ? attrs.get<int64_t>("version") : ElementFormat::latest;
  return {.path = arguments[0].item<std::string>(),
          .is_folder = is_folder,
          .format = ElementFormat::named(attrs.get<std::string>("compression"), version),
          .specs = declared_specs(attrs),
          .skipped = is_folder ? arguments[1].as_index() : 0};
}

bool is_of_stored_elements(const Dataset& dataset) {
  return dataset.op->name() == shard_op || dataset.op->name() == chunk_op;
}

void transfer_stored_elements(Archive& archive, Variant& variant) {
  StoredElements stored;
  if (!archive.is_restoring()) {
    const auto& dataset = static_cast<const Dataset&>(*variant.object);
    stored = stored_elements_of(*dataset.attrs, dataset.arguments);
  }
  std::string compression = stored.format.compression_name();
  archive(stored.path, stored.is_folder, compression, stored.format.version, stored.skipped);
  stored.specs.resize(archive.length(stored.specs.size()));
  for (TensorSpec& spec : stored.specs) archive(spec.dtype, spec.shape);
  if (!archive.is_restoring()) return;
  stored.format = ElementFormat::named(compression, stored.format.version);
  variant = dataset_of(stored, FolderAccess(archive.context().runner->resources)).item<Variant>();
}

}  // namespace runnel::datasets
