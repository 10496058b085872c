// The ops of TensorFlow's data service. Each rank of a job is the only worker that its own consumers read from.

#include <array>

#include "runnel/base/ranks.h"
#include "runnel/base/text.h"
#include "runnel/formats/wire_fields.h"
#include "runnel/ops/data/archive.h"
#include "runnel/ops/data/chunk_folder.h"
#include "runnel/ops/data/data_service.h"
#include "runnel/ops/data/lineage.h"
#include "runnel/ops/data/sharding.h"
#include "runnel/ops/data/stages.h"

namespace runnel {
namespace datasets {
namespace {

/// Of DataServiceMetadata and DistributedSnapshotMetadata alike.
enum MetadataField : uint8_t { element_spec_field = 1, compression_field = 2 };
/// Of DataServiceMetadata. The values after this one all mean Snappy.
constexpr int64_t compression_off = 1;
/// Of ExternalStatePolicy.
constexpr int64_t fail_on_state = 2;

/// By the numbers of ProcessingModeDef: OFF, DYNAMIC, FILE, DATA, FILE_OR_DATA and HINT.
constexpr std::array shard_policies{ShardPolicy::off,  ShardPolicy::records,       ShardPolicy::files,
                                    ShardPolicy::data, ShardPolicy::files_or_data, ShardPolicy::hints};

const std::string& filled_text(const Arguments& a, std::string_view name) {
  if (a.text(name).empty()) throw InvalidArgument("{} must not be empty", name);
  return a.text(name);
}

std::shared_ptr<DatasetRegistry> registry_of(const Arguments& a) {
  filled_text(a, "protocol");
  return DatasetRegistry::at(filled_text(a, "address"), a.kernel().resources());
}

void register_dataset(Arguments& a) {
  const DatasetPtr dataset = a.dataset("dataset");
  if (a.attrs().get<int64_t>("external_state_policy") == fail_on_state && dataset->has_effects) {
    throw FailedPrecondition("a function of the dataset has state. Another external state policy allows that.");
  }
  int64_t compression = compression_off;
  FieldReader::for_each(a.attrs().get<std::string>("metadata"), "DataServiceMetadata",
                        [&](FieldReader& field) { return field.integer(compression_field, compression); });
  const std::string id = registry_of(a)->add({dataset, compression > compression_off},
                                             a.attrs().get_or("requested_dataset_id", std::string()));
  const bool gives_text = a.kernel().output_dtype(0) == DType::string;
  a.kernel().set_output(0, gives_text ? scalar(id) : scalar(parse_integer<int64_t>(id).value_or(0)));
}

/// An index of `shard_policies`.
int64_t sharding_policy_of(const std::string& processing_mode) {
  if (processing_mode == "parallel_epochs") return 0;
  if (processing_mode == "distributed_epoch") return 1;
  constexpr uint32_t policy_field = 1;
  int64_t policy = 0;
  FieldReader::for_each(processing_mode, R"(ProcessingModeDef, "parallel_epochs" or "distributed_epoch")",
                        [&](FieldReader& field) { return field.integer(policy_field, policy); });
  if (policy < 0 || policy >= std::ssize(shard_policies)) throw InvalidArgument("{} is no sharding policy", policy);
  return policy;
}

/// Among the consumers that read in step, if the op is one of them.
std::optional<Share> turn_of(const Arguments& a) {
  if (!a.has("num_consumers") || (a.index("num_consumers") < 0 && a.index("consumer_index") < 0)) return std::nullopt;
  filled_text(a, "job_name");
  return Share{.workers = a.positive("num_consumers"), .index = a.index("consumer_index")};
}

/// If it could end, some consumers would have an element in the last round and wait for those that had none.
class ReadingInStep final : public Cursor {
 public:
  ReadingInStep(Context& context, const Source& input) : input_(input, context) {}

  bool next(Context& context, Element& element) override {
    if (input_.has_ended()) return false;
    if (input_.next(context, element)) return true;
    throw FailedPrecondition("a dataset that consumers read in step has ended. Repeat it for ever.");
  }
  void transfer(Archive& archive) override { archive(input_); }

 private:
  Stream input_;
};

/// The elements of a pipeline that is not among the op's inputs, and so has to save what its cursors share by itself.
Source::Parts reading_alone(const DatasetPtr& dataset) {
  return {.open = unchanged(dataset->source).parts().open,
          .transfer_shared =
              [dataset](Archive& archive) {
                for (const Dataset* stage : stages_of(*dataset)) {
                  if (stage->source.parts().transfer_shared) stage->source.parts().transfer_shared(archive);
                }
              },
          .is_prompt = dataset->source.parts().is_prompt};
}

Source::Parts uncompressed(Source::Parts parts, const Callable& uncompress) {
  const Source compressed(Source::Parts{.open = parts.open});
  parts.open = transforming(compressed, [uncompress](Context& opening) -> Transform {
    return [f = BoundFunction(opening, uncompress)](Context& context, Element& element) {
      return apply_map(f, /*keeps_length=*/true, context, element);
    };
  });
  return parts;
}

/// As in TensorFlow, a finite number of elements is not promised.
int64_t promised_count(const Dataset& whole) {
  const int64_t count = whole.source.cardinality();
  return count == 0 || count == endless ? count : uncounted;
}

void read_registered(Arguments& a) {
  a.positive_or_automatic("max_outstanding_requests");
  const int64_t policy_number = sharding_policy_of(a.text("processing_mode"));
  const ShardPolicy policy = shard_policies[policy_number];
  const std::optional<Share> turn = turn_of(a);
  const bool has_text_id = a.tensor("dataset_id").dtype() == DType::string;
  const Registration registered =
      registry_of(a)->find(has_text_id ? a.text("dataset_id") : std::to_string(a.index("dataset_id")));

  // Consumers that take turns already split the elements, whichever ranks they are in.
  DatasetPtr share = share_of(a.kernel(), registered.dataset, policy, turn ? Share() : Share{rank_count(), rank()});
  if (turn) share = share_of(a.kernel(), share, ShardPolicy::turns, *turn);
  // With a cache across trainers, each of them is meant to see every element.
  const bool is_shared =
      !turn && !a.text("job_name").empty() && a.attrs().get<std::string>("cross_trainer_cache_options").empty();
  Source::Parts parts = is_shared ? shared_by_job(a, share, policy_number).parts() : reading_alone(share);
  if (turn) parts.open = opener<ReadingInStep>(share->source);
  parts.count = fixed_count(turn ? endless : promised_count(*registered.dataset));
  if (registered.is_compressed && a.attrs().get_or("uncompress", false)) {
    parts = uncompressed(std::move(parts), a.function("uncompress_fn"));
  } else {
    check_fits(share->specs, a.specs);
  }

  const Tensor handle = a.finish(std::move(parts));
  auto& made = object_of<Dataset>(handle);
  made.has_effects |= is_shared || share->has_effects;  // What is read ahead of need is lost to the other consumers.
  made.depth = share->depth + 1;
  a.kernel().set_output(0, handle);
}

void distributed_save(Arguments& a) {
  filled_text(a, "address");
  ChunkWriter::Options options{.stream = rank(), .stream_count = rank_count()};
  std::string compression;
  FieldReader::for_each(a.attrs().get<std::string>("metadata"), "DistributedSnapshotMetadata", [&](FieldReader& field) {
    return field.text(element_spec_field, options.element_spec) || field.text(compression_field, compression);
  });
  options.format = ElementFormat::named(compression == "AUTO" ? "SNAPPY" : compression);
  const DatasetPtr share = share_of(a.kernel(), a.dataset("dataset"), ShardPolicy::records, {rank_count(), rank()});
  Context context = a.context();
  ChunkWriter({filled_text(a, "directory"), FolderAccess(a, "directory")}, std::move(options))
      .write_all(share->source, context);
}

}  // namespace
}  // namespace datasets

OpTable data_service_ops() {
  using namespace datasets;
  OpTable table{data_op("RegisterDataset", gives_scalars, register_dataset),
                data_op("RegisterDatasetV2", gives_scalars, register_dataset),
                data_op("DistributedSave", gives_scalars, distributed_save)};
  for (const std::string_view name :
       {"DataServiceDataset", "DataServiceDatasetV2", "DataServiceDatasetV3", "DataServiceDatasetV4"}) {
    table.push_back(data_op(name, gives_scalars, read_registered));
  }
  return table;
}

}  // namespace runnel
