#pragma once

// Reads how a dataset was made, and makes it again with changes.

#include <initializer_list>
#include <string_view>
#include <vector>

#include "runnel/ops/data/dataset.h"

namespace runnel::datasets {

/// What a `ShardDataset` has for its number of shards, to mark the place where auto-sharding puts the real one.
inline constexpr int64_t shard_hint = -1;

/// What an op's name says that it does: "Batch" for `BatchDatasetV2`, and "Rebatch" for `ExperimentalRebatchDataset`.
std::string_view transformation_of(std::string_view op_name);
bool is_one_of(const Op& op, std::initializer_list<std::string_view> transformations);

/// The name of the input that each of its arguments belongs to.
std::vector<std::string_view> argument_names(const Dataset& dataset);
const Tensor& argument_of(const Dataset& dataset, std::string_view name);
/// The datasets that it transforms. Unlike `Dataset::inputs`, it leaves out those that it holds or captures.
std::vector<DatasetPtr> upstream_of(const Dataset& dataset);
/// The dataset and all that is upstream of it, once each, with inputs before their users.
std::vector<const Dataset*> stages_of(const Dataset& dataset);

Tensor handle_to(const DatasetPtr& dataset);
/// Runs an op that makes a dataset, on behalf of another.
DatasetPtr make_dataset(const KernelContext& c, const Op& op, Attrs attrs, std::vector<Tensor> arguments);

}  // namespace runnel::datasets
