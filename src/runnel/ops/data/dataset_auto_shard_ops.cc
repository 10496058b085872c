#include <algorithm>
#include <map>
#include <set>

#include "runnel/graph/spec_attrs.h"
#include "runnel/ops/data/lineage.h"
#include "runnel/ops/data/sharding.h"

namespace runnel {
namespace datasets {
namespace {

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

/// Whether it makes the same records of its inputs, however those are split. Only their order and batches may differ.
bool treats_records_apart(const Op& op) {
  return is_one_of(op, {"Unbatch", "IgnoreErrors", "ParallelFilter"}) ||
         (commutes_with_shard(op) && !is_one_of(op, {"Cache", "Shard", "Skip", "Take", "Window", "Zip"}));
}

bool is_dataset(const Tensor& argument, const DatasetPtr& dataset) {
  return argument.dtype() == DType::variant && argument.rank() == 0 && argument.item<Variant>().object == dataset;
}

class Sharder {
 public:
  Sharder(const KernelContext& kernel, Share share)
      : kernel_(kernel), workers_(share.workers), index_(share.index), replicas_(share.replicas) {
    if (index_ < 0 || index_ >= workers_) throw InvalidArgument("index {} is not one of {} workers", index_, workers_);
  }

  DatasetPtr apply(ShardPolicy policy, const DatasetPtr& dataset) {
    if (policy == ShardPolicy::hints) return rewritten(dataset, by_hints_);
    if (policy == ShardPolicy::off || workers_ == 1) return dataset;
    if (policy == ShardPolicy::data) return by_data(dataset);
    if (policy == ShardPolicy::records) return rewritten(dataset, by_records_);
    if (policy == ShardPolicy::turns) return by_turns(dataset);
    try {
      return rewritten(dataset, by_files_);
    } catch (const NotFound&) {
      if (policy == ShardPolicy::files) throw;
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

  /// An input that is too short to go round, such as the name of a single file, is left whole.
  DatasetPtr by_records(const DatasetPtr& dataset) {
    if (is_one_of(*dataset->op, {"AssertCardinality"}))
      return rewritten(dataset_in(dataset->arguments[0]), by_records_);
    const auto is_short = [&](const DatasetPtr& input) {
      const int64_t count = input->source.cardinality();
      return count >= 0 && count < workers_;
    };
    const bool moves_up = treats_records_apart(*dataset->op) && std::ranges::none_of(upstream_of(*dataset), is_short);
    return moves_up ? with_inputs(dataset, by_records_) : by_turns(dataset);
  }

  DatasetPtr by_turns(const DatasetPtr& dataset) { return shard(rewritten(dataset, seeded_), /*requires_some=*/false); }

  /// Every worker comes to the stages in the same order, and so gives them the same seeds.
  DatasetPtr seeded(const DatasetPtr& original) {
    DatasetPtr dataset = with_inputs(original, seeded_);
    const std::vector<std::string_view> names = argument_names(*dataset);
    const auto seed2 = std::ranges::find(names, "seed2");
    if (seed2 == names.end() || argument_of(*dataset, "seed").as_index() != 0 ||
        argument_of(*dataset, "seed2").as_index() != 0) {
      return dataset;
    }
    std::vector<Tensor> arguments = dataset->arguments;
    arguments[seed2 - names.begin()] = scalar(++seeds_given_);
    return make_dataset(kernel_, *dataset->op, *dataset->attrs, std::move(arguments));
  }

  DatasetPtr shard(const DatasetPtr& input, bool requires_some = true) const {
    Attrs attrs = spec_attrs(input->specs);
    attrs.set("require_non_empty", requires_some);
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
  int64_t seeds_given_ = 0;
  Rewrite by_files_{&Sharder::by_files};
  Rewrite by_hints_{&Sharder::by_hints};
  Rewrite by_records_{&Sharder::by_records};
  Rewrite seeded_{&Sharder::seeded};
  Rewrite unshuffled_{&Sharder::unshuffled};
};

/// The result is the new pipeline itself, so that it saves, and is written as a graph, like any other.
void auto_shard(Arguments& a) {
  const int64_t policy = a.attrs().get<int64_t>("auto_shard_policy");
  if (policy < static_cast<int64_t>(ShardPolicy::off) || policy > static_cast<int64_t>(ShardPolicy::hints)) {
    throw InvalidArgument("auto_shard_policy must be -1 (OFF), 0 (AUTO), 1 (FILE), 2 (DATA) or 3 (HINT), not {}",
                          policy);
  }
  const Share share{a.positive("num_workers"), a.index("index"), a.attrs().get_or<int64_t>("num_replicas", 0)};
  a.kernel().set_output(0, handle_to(share_of(a.kernel(), a.dataset(), static_cast<ShardPolicy>(policy), share)));
}

}  // namespace

DatasetPtr share_of(const KernelContext& c, const DatasetPtr& dataset, ShardPolicy policy, Share share) {
  return Sharder(c, share).apply(policy, dataset);
}

}  // namespace datasets

OpTable dataset_auto_shard_ops() {
  using namespace datasets;
  return {data_op("AutoShardDataset", gives_scalars, auto_shard),
          data_op("ExperimentalAutoShardDataset", gives_scalars, auto_shard),
          dummy_resource_op("DummyIterationCounter")};
}

}  // namespace runnel
