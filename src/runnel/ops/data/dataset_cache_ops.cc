// Datasets that keep the elements of their first whole pass, and the ops that compress one element.

#include <mutex>

#include "runnel/base/file.h"
#include "runnel/formats/checkpoint.h"
#include "runnel/formats/checkpoint_files.h"
#include "runnel/formats/encoded_variant.h"
#include "runnel/ops/data/archive.h"
#include "runnel/ops/data/storing.h"

namespace runnel {
namespace datasets {
namespace {

/// The components of many elements, one after another.
struct Kept {
  int64_t count() const { return width == 0 ? 0 : std::ssize(tensors) / width; }
  void add(const Element& element) {
    width = std::ssize(element);
    tensors.insert(tensors.end(), element.begin(), element.end());
  }
  void get(int64_t index, Element& element) const {
    element.assign(tensors.begin() + index * width, tensors.begin() + (index + 1) * width);
  }
  void transfer(Archive& archive) {
    archive(tensors);
    archive.bounded(width, std::ssize(tensors));
  }

  std::vector<Tensor> tensors;
  int64_t width = 0;
};

/// Any thread may use it. A whole pass never changes once it is here.
class MemoryCache final : public Object {
 public:
  std::string kind() const override { return "memory cache"; }

  /// Null if there is none yet.
  std::shared_ptr<Kept> whole() {
    const std::scoped_lock lock(mutex_);
    return whole_;
  }
  /// Keeps a pass unless it has one, and gives the one that it has.
  std::shared_ptr<Kept> offer(Kept pass) {
    const std::scoped_lock lock(mutex_);
    if (!whole_) whole_ = std::make_shared<Kept>(std::move(pass));
    return whole_;
  }
  void replace(std::shared_ptr<Kept> whole) {
    const std::scoped_lock lock(mutex_);
    whole_.swap(whole);
  }

 private:
  std::mutex mutex_;
  std::shared_ptr<Kept> whole_;
};

struct MemoryPlan {
  /// A resource may have been filled by another dataset, and a saved state may be damaged.
  void check(const Kept& kept) const {
    if (kept.count() == 0) return;
    Element first;
    kept.get(0, first);
    check_fits(first, specs);
  }

  /// The whole pass, which is made now if there is none yet.
  std::shared_ptr<Kept> filled(Context& context) const {
    std::shared_ptr<Kept> whole = cache->whole();
    if (!whole) {
      Kept pass;
      Stream stream(input, context);
      for (Element element; stream.next(context, element);) pass.add(element);
      whole = cache->offer(std::move(pass));
    }
    check(*whole);
    return whole;
  }

  Source input;
  std::vector<TensorSpec> specs;
  std::shared_ptr<MemoryCache> cache;
};

class Caching final : public Cursor {
 public:
  Caching(Context& context, std::shared_ptr<const MemoryPlan> plan)
      : plan_(std::move(plan)), whole_(plan_->cache->whole()), expected_(plan_->input.cardinality()) {
    if (whole_) {
      start_replay();
    } else {
      input_.emplace(plan_->input, context);
    }
  }

  bool next(Context& context, Element& element) override {
    if (input_) return next_of_input(*input_, context, element);
    if (index_ == expected_) return false;
    whole_->get(index_++, element);
    return true;
  }

  /// The state holds the cached elements, and restoring it leaves the cache as this cursor found it.
  void transfer(Archive& archive) override {
    bool is_replaying = !input_;
    archive(is_replaying);
    if (archive.is_restoring()) whole_ = is_replaying ? std::make_shared<Kept>() : nullptr;
    if (is_replaying) {
      archive(*whole_);
      if (archive.is_restoring()) start_replay();
      archive.bounded(index_, expected_);
    } else {
      transfer_first_pass(archive);
    }
    if (archive.is_restoring()) plan_->cache->replace(whole_);
  }

 private:
  void start_replay() {
    plan_->check(*whole_);
    input_.reset();
    expected_ = whole_->count();
  }

  bool next_of_input(Stream& input, Context& context, Element& element) {
    bool has_element = false;
    try {
      has_element = input.next(context, element);
    } catch (const Error& error) {
      if (is_interruption(error)) stop_keeping();
      throw;
    }
    if (!is_keeping_) return has_element;
    if (has_element) pass_.add(element);
    // A consumer that knows the length may never ask for the end.
    if (!has_element || pass_.count() == expected_) whole_ = plan_->cache->offer(stop_keeping());
    return has_element;
  }

  Kept stop_keeping() {
    is_keeping_ = false;
    return std::exchange(pass_, {});
  }

  void transfer_first_pass(Archive& archive) {
    bool has_filled = whole_ != nullptr;
    Stream& input = input_ ? *input_ : input_.emplace(plan_->input, archive.context());
    archive(input, is_keeping_, pass_, has_filled);
    if (archive.is_restoring()) {
      expected_ = plan_->input.cardinality();
      if (has_filled) whole_ = std::make_shared<Kept>();
    }
    if (has_filled) archive(*whole_);
  }

  std::shared_ptr<const MemoryPlan> plan_;
  std::shared_ptr<Kept> whole_;
  int64_t expected_;  // The length of the pass, if that is known.
  int64_t index_ = 0;
  // These are for a first pass.
  std::optional<Stream> input_;
  bool is_keeping_ = true;
  Kept pass_;
};

std::shared_ptr<MemoryCache> memory_cache_of(const Arguments& a) {
  if (a.has("cache")) {
    if (auto cache = std::dynamic_pointer_cast<MemoryCache>(a.tensor("cache").item<Resource>().object)) return cache;
  }
  return a.shared_state<MemoryCache>([] { return std::make_shared<MemoryCache>(); });
}

/// It has random access even if its input has none, and then reads all of that.
Source cached_in_memory(const Arguments& a) {
  const auto plan = std::make_shared<const MemoryPlan>(MemoryPlan{a.input(), a.specs, memory_cache_of(a)});
  const auto count = [plan](Context* context) {
    const int64_t known = plan->input.cardinality(context);
    return known == uncounted && context ? plan->filled(*context)->count() : known;
  };
  const auto at = [plan](Context& context, int64_t index) {
    const Source& input = plan->input;
    if (!plan->cache->whole() && input.parts().at && input.cardinality(&context) >= 0) return input.at(context, index);
    const std::shared_ptr<Kept> whole = plan->filled(context);
    if (index >= whole->count()) throw OutOfRange("index {} is not in a cache of {} elements", index, whole->count());
    Element element;
    whole->get(index, element);
    return element;
  };
  return {{opener<Caching>(plan), count, at}};
}

/// TensorFlow's cache is a checkpoint, whose names sort as the tensors come. Runnel writes none, since the index of one
/// must be held in memory.
std::optional<Replay> tensorflow_cache(const std::string& prefix, const FolderAccess& access,
                                       const std::vector<TensorSpec>& specs) {
  if (!file_exists(access.to_read(prefix + ".index"))) return std::nullopt;
  for (const std::string& shard : present_shards(prefix)) access.to_read(shard);
  const auto reader = std::make_shared<const CheckpointReader>(prefix);
  std::vector<std::string> names = reader->names();
  if (names.size() % specs.size() != 0) {
    throw InvalidArgument("'{}' is not a cache of elements with {} components", prefix, specs.size());
  }
  const auto count = static_cast<int64_t>(names.size() / specs.size());
  return Replay{"checkpoint",
                indexed(count, [reader, names = std::move(names), specs](int64_t index, Element& element) {
                  for (size_t i = 0; i < specs.size(); ++i)
                    element.push_back(reader->read(names[index * specs.size() + i]));
                  check_fits(element, specs);
                })};
}

Source cached_in_files(const Arguments& a) {
  const std::string& prefix = a.text("filename");
  const SnapshotFolder folder(prefix + ".cache", FolderAccess(a, "filename"));
  const auto find = [folder, prefix, specs = a.specs](Context&) -> std::optional<Replay> {
    const std::optional<SnapshotMetadata> whole = folder.finished_with(specs);
    if (!whole) return tensorflow_cache(prefix, folder.access(), specs);
    const std::string shard = folder.shard_path(whole->run, 0, ElementFormat::latest);
    const auto tally = std::make_shared<ShardTally>(shard, 1, whole->count);
    return Replay{whole->run, source_of({.path = shard, .specs = specs, .tally = tally}, folder.access())};
  };
  const auto is_only_writer = [folder] {
    if (!folder.sweep()) return true;
    throw AlreadyExists("another iterator is writing the cache '{}'. Let it finish, or drop it.", folder.path());
  };
  return storing({.input = a.input(),
                  .find = find,
                  .writing = {.folder = folder, .types = types_of(a.specs)},
                  .should_write = is_only_writer});
}

Source cache(Arguments& a) { return a.text("filename").empty() ? cached_in_memory(a) : cached_in_files(a); }

void make_memory_cache(Arguments& a) { give_handle_and_deleter(a, std::make_shared<MemoryCache>()); }

void compress_kernel(KernelContext& c) {
  Element element;
  for (int i = 0; i < c.input_count(); ++i) element.push_back(c.input(i));
  auto compressed = std::make_shared<EncodedVariant>();
  compressed->type_name = EncodedVariant::compressed_type;
  compressed->metadata = compress_tensors(element);
  c.set_output(0, scalar(Variant{std::move(compressed)}));
}

void uncompress_rule(ShapeContext& c) {
  if (c.running()) c.with_rank(0, 0, "compressed");
  gives_element(c);
}

void uncompress_kernel(KernelContext& c) {
  const auto& compressed = c.object<EncodedVariant>(0);
  if (compressed.type_name != EncodedVariant::compressed_type) throw_wrong_object(compressed);
  Element element = uncompress_tensors(compressed.metadata);
  if (std::ssize(element) != c.output_count()) {
    throw FailedPrecondition("the element has {} components, but {} were declared", element.size(), c.output_count());
  }
  for (int i = 0; i < c.output_count(); ++i) {
    if (element[i].dtype() != c.output_dtype(i)) {
      throw FailedPrecondition("component {} is of {}, but {} was declared", i, element[i].dtype(), c.output_dtype(i));
    }
    c.set_output(i, std::move(element[i]));
  }
}

}  // namespace
}  // namespace datasets

OpTable dataset_cache_ops() {
  using namespace datasets;
  OpTable table{data_op("AnonymousMemoryCache", gives_scalars, make_memory_cache),
                dummy_resource_op("DummyMemoryCache"),
                deleter_op("DeleteMemoryCache"),
                {.name = "CompressElement",
                 .shape = gives_scalars,
                 .kernel = plain_kernel(compress_kernel),
                 .gradient = no_gradient},
                {.name = "UncompressElement",
                 .shape = uncompress_rule,
                 .kernel = plain_kernel(uncompress_kernel),
                 .gradient = no_gradient}};
  add_dataset_ops(table, {"CacheDataset", "CacheDatasetV2"}, cache);
  return table;
}

}  // namespace runnel
