// Gives each worker its share of a pipeline, by making the pipeline again with a shard in the right place.

#include <algorithm>
#include <map>
#include <set>

#include "runnel/graph/spec_attrs.h"
#include "runnel/ops/data/lineage.h"

namespace runnel {
namespace datasets {
namespace {

enum class Policy : int8_t { off = -1, files_or_data, files, data, hints };

bool flattens(const Op& op) {
  return is_one_of(op, {"FlatMap", "Interleave", "ParallelInterleave", "LegacyParallelInterleave"});
}

bool reads_files(const Op& op) { return is_one_of(op, {"TFRecord", "TextLine", "FixedLengthRecord"}); }

/// Whether its input's elements are the names of files that it reads.
bool opens_its_input(const Dataset& dataset) {
  if (!flattens(*dataset.op)) return false;
  const std::shared_ptr<const Graph> library = FunctionLibrary::in(*dataset.attrs);
  std::vector<FunctionName> functions{dataset.attrs->get<FunctionName>("f")};
  std::set<std::string> seen;
  for (size_t i = 0; i < functions.size(); ++i) {
    if (!seen.insert(functions[i].name).second) continue;
    const std::shared_ptr<const Function> function = library->function(functions[i]);
    for (int id = 0; id < function->body.node_count(); ++id) {
      const Node& node = function->body.node(id);
      if (reads_files(*node.op)) return true;
      if (flattens(*node.op)) functions.push_back(node.attrs.get<FunctionName>("f"));
    }
  }
  return false;
}

/// The ops that TensorFlow lets a shard move up through.
bool commutes_with_shard(const Op& op) {
  return flattens(op) || is_one_of(op, {"AssertNext",
                                        "Batch",
                                        "Cache",
                                        "Concatenate",
                                        "Filter",
                                        "Finalize",
                                        "Map",
                                        "MapAndBatch",
                                        "MaxIntraOpParallelism",
                                        "Model",
                                        "Optimize",
                                        "Options",
                                        "PaddedBatch",
                                        "ParallelBatch",
                                        "ParallelMap",
                                        "ParseExample",
                                        "Prefetch",
                                        "PrivateThreadPool",
                                        "Rebatch",
                                        "Repeat",
                                        "Shard",
                                        "Shuffle",
                                        "ShuffleAndRepeat",
                                        "Skip",
                                        "Take",
                                        "Window",
                                        "Zip"});
}

bool is_dataset(const Tensor& argument, const DatasetPtr& dataset) {
  return argument.dtype() == DType::variant && argument.rank() == 0 && argument.item<Variant>().object == dataset;
}

class Sharder {
 public:
  explicit Sharder(const Arguments& a)
      : kernel_(a.kernel()),
        workers_(a.positive("num_workers")),
        index_(a.index("index")),
        replicas_(a.attrs().get_or<int64_t>("num_replicas", 0)) {
    if (index_ < 0 || index_ >= workers_) throw InvalidArgument("index {} is not one of {} workers", index_, workers_);
  }

  DatasetPtr apply(Policy policy, const DatasetPtr& dataset) {
    if (policy == Policy::hints) return rewritten(dataset, by_hints_);
    if (policy == Policy::off || workers_ == 1) return dataset;
    if (policy == Policy::data) return by_data(dataset);
    try {
      return rewritten(dataset, by_files_);
    } catch (const NotFound&) {
      if (policy == Policy::files) throw;
    }
    return by_data(dataset);
  }

 private:
  struct Rewrite {
    DatasetPtr (Sharder::*apply)(const DatasetPtr&);
    std::map<const Dataset*, DatasetPtr> results;
  };

  DatasetPtr by_files(const DatasetPtr& dataset) {
    if (is_one_of(*dataset->op, {"AssertCardinality"})) {  // It would no longer hold.
      return rewritten(dataset_in(dataset->arguments[0]), by_files_);
    }
    if (opens_its_input(*dataset)) return with_input(*dataset, shard_of_names(dataset_in(dataset->arguments[0])));
    if (!commutes_with_shard(*dataset->op)) {
      throw NotFound(
          "a {} cannot be sharded by file. Read a dataset of file names through flat_map or interleave, or set the "
          "auto-shard policy to DATA.",
          dataset->op->name());
    }
    return with_inputs(dataset, by_files_);
  }

  /// Workers must agree on the order of the names, so a shuffle of them moves to after the shard.
  DatasetPtr shard_of_names(const DatasetPtr& names) {
    const DatasetPtr share = shard(rewritten(names, unshuffled_));
    for (const Dataset* stage : stages_of(*names)) {
      if (is_one_of(*stage->op, {"Shuffle"})) return with_input(*stage, share, spec_attrs(share->specs));
    }
    return share;
  }

  DatasetPtr unshuffled(const DatasetPtr& dataset) {
    if (!is_one_of(*dataset->op, {"Shuffle"})) return with_inputs(dataset, unshuffled_);
    return rewritten(dataset_in(dataset->arguments[0]), unshuffled_);
  }

  DatasetPtr by_data(const DatasetPtr& dataset) {
    if (is_one_of(*dataset->op, {"Prefetch", "Options", "Finalize"})) {
      const DatasetPtr input = by_data(dataset_in(dataset->arguments[0]));
      return with_input(*dataset, input, spec_attrs(input->specs));
    }
    return shard(dataset->op->name() == "RebatchDatasetV2" ? split_among_replicas(*dataset) : dataset);
  }

  /// Each worker has its own batch sizes, so theirs would overlap. All must cut a batch into the same parts instead.
  DatasetPtr split_among_replicas(const Dataset& rebatch) const {
    if (replicas_ < 1) throw InvalidArgument("sharding a rebatched dataset takes a num_replicas, not {}", replicas_);
    std::vector<TensorSpec> specs = rebatch.specs;
    for (TensorSpec& spec : specs) {
      if (spec.shape.rank() < 1) continue;
      Dims dims = spec.shape.dims();
      dims[0] = unknown;
      spec.shape = dims;
    }
    return make_dataset(kernel_, op_named("RebatchDataset"), spec_attrs(specs),
                        {rebatch.arguments[0], scalar(replicas_)});
  }

  DatasetPtr by_hints(const DatasetPtr& dataset) {
    if (!is_one_of(*dataset->op, {"Shard"}) || argument_of(*dataset, "num_shards").as_index() != shard_hint) {
      return with_inputs(dataset, by_hints_);
    }
    return shard(rewritten(dataset_in(dataset->arguments[0]), by_hints_));
  }

  DatasetPtr shard(const DatasetPtr& input) const {
    Attrs attrs = spec_attrs(input->specs);
    attrs.set("require_non_empty", true);
    return make_dataset(kernel_, op_named("ShardDataset"), std::move(attrs),
                        {handle_to(input), scalar(workers_), scalar(index_)});
  }

  /// A dataset that is reached by several routes is rewritten once.
  DatasetPtr rewritten(const DatasetPtr& dataset, Rewrite& rewrite) {
    DatasetPtr& result = rewrite.results[dataset.get()];
    if (!result) result = (this->*rewrite.apply)(dataset);
    return result;
  }

  DatasetPtr with_inputs(const DatasetPtr& dataset, Rewrite& rewrite) {
    std::vector<Tensor> arguments = dataset->arguments;
    bool has_changed = false;
    auto next = arguments.begin();
    for (const DatasetPtr& input : upstream_of(*dataset)) {
      const DatasetPtr changed = rewritten(input, rewrite);
      has_changed |= changed != input;
      next = std::find_if(next, arguments.end(), [&](const Tensor& argument) { return is_dataset(argument, input); });
      *next++ = handle_to(changed);
    }
    return has_changed ? make_dataset(kernel_, *dataset->op, *dataset->attrs, std::move(arguments)) : dataset;
  }

  DatasetPtr with_input(const Dataset& dataset, const DatasetPtr& input, const Attrs& changes = {}) const {
    std::vector<Tensor> arguments = dataset.arguments;
    arguments[0] = handle_to(input);
    Attrs attrs = *dataset.attrs;
    for (const auto& [name, value] : changes) attrs.set(name, value);
    return make_dataset(kernel_, *dataset.op, std::move(attrs), std::move(arguments));
  }

  const KernelContext& kernel_;
  int64_t workers_;
  int64_t index_;
  int64_t replicas_;
  Rewrite by_files_{&Sharder::by_files};
  Rewrite by_hints_{&Sharder::by_hints};
  Rewrite unshuffled_{&Sharder::unshuffled};
};

/// The result is the new pipeline itself, so that it saves, and is written as a graph, like any other.
void auto_shard(Arguments& a) {
  const int64_t policy = a.attrs().get<int64_t>("auto_shard_policy");
  if (policy < static_cast<int64_t>(Policy::off) || policy > static_cast<int64_t>(Policy::hints)) {
    throw InvalidArgument("auto_shard_policy must be -1 (OFF), 0 (AUTO), 1 (FILE), 2 (DATA) or 3 (HINT), not {}",
                          policy);
  }
  a.kernel().set_output(0, handle_to(Sharder(a).apply(static_cast<Policy>(policy), a.dataset())));
}

}  // namespace
}  // namespace datasets

OpTable dataset_auto_shard_ops() {
  using namespace datasets;
  return {data_op("AutoShardDataset", gives_scalars, auto_shard),
          data_op("ExperimentalAutoShardDataset", gives_scalars, auto_shard),
          dummy_resource_op("DummyIterationCounter")};
}

}  // namespace runnel
