#include "runnel/train/saving_ops.h"

#include <algorithm>
#include <set>

#include "runnel/functions/composing.h"

namespace runnel::train {
namespace {

/// What one op saves or restores.
struct Listing {
  void add(const Saveable& saveable) {
    const std::vector<AnyOperand> tensors = saveable.save();
    if (tensors.size() != saveable.suffixes.size()) {
      throw InvalidArgument("'{}' gives {} tensors to save, but has {} suffixes to name them with", saveable.name,
                            tensors.size(), saveable.suffixes.size());
    }
    for (std::string& key : keys_of(saveable)) keys.push_back(std::move(key));
    slices.resize(keys.size(), saveable.slice);
    for (const AnyOperand& tensor : tensors) {
      values.push_back(tensor);
      elements += std::max<int64_t>(tensor.shape().size(), 1);
    }
  }

  std::vector<AnyOperand> first_inputs(const AnyOperand& path) const {
    return {path, constant<std::string>(path.scope(), keys), constant<std::string>(path.scope(), slices)};
  }

  Operation write(const AnyOperand& path, CheckpointFormat format) const {
    std::vector<AnyOperand> inputs = first_inputs(path);
    inputs.insert(inputs.end(), values.begin(), values.end());
    if (format == CheckpointFormat::v1) return apply_op("SaveSlices", inputs, {{"T", dtypes()}}).operation;
    return apply_op("SaveV2", inputs, {{"dtypes", dtypes()}}).operation;
  }

  std::vector<DType> dtypes() const {
    std::vector<DType> all;
    for (const AnyOperand& value : values) all.push_back(value.dtype());
    return all;
  }

  std::vector<std::string> keys;
  std::vector<std::string> slices;
  std::vector<AnyOperand> values;
  int64_t elements = 0;
};

void check_names_differ(std::span<const Saveable> saveables) {
  std::set<std::pair<std::string, std::string>> seen;
  for (const Saveable& saveable : saveables) {
    for (const std::string& key : keys_of(saveable)) {
      if (seen.emplace(key, saveable.slice).second) continue;
      throw InvalidArgument("two things to save are called '{}'. Name them apart, or keep them in a VariableStore.",
                            key);
    }
  }
}

AnyOperand once_done(const AnyOperand& path, const std::vector<NodeRef>& writes) {
  const ControlDependencies after(path.scope(), writes);
  return apply_op("Identity", {path}).outputs[0];
}

AnyOperand save_shards(const AnyOperand& prefix, const std::vector<Listing>& shards, CheckpointFormat format) {
  const Scope scope = prefix.scope();
  const AnyOperand count = constant(scope, static_cast<int32_t>(shards.size()));
  const AnyOperand stem = format == CheckpointFormat::v1
                              ? prefix
                              : apply_op("StringJoin", {prefix, constant(scope, "_temp/part")}).outputs[0];
  std::vector<AnyOperand> paths;
  std::vector<NodeRef> writes;
  for (const Listing& shard : shards) {
    const AnyOperand number = constant(scope, static_cast<int32_t>(paths.size()));
    paths.push_back(apply_op("ShardedFilename", {stem, number, count}).outputs[0]);
    writes.emplace_back(shard.write(paths.back(), format));
  }
  if (format == CheckpointFormat::v1) return once_done(apply_op("ShardedFilespec", {stem, count}).outputs[0], writes);
  const AnyOperand parts = once_done(apply_op("Pack", paths).outputs[0], writes);
  return once_done(prefix, {apply_op("MergeV2Checkpoints", {parts, prefix}).operation});
}

}  // namespace

std::vector<std::string> keys_of(const Saveable& saveable) {
  std::vector<std::string> keys;
  for (const std::string& suffix : saveable.suffixes) keys.push_back(saveable.name + suffix);
  return keys;
}

int shard_count(std::span<const Saveable> saveables, const SaverOptions& options) {
  return std::clamp(static_cast<int>(saveables.size()), 1, options.shards);
}

AnyOperand apply_save(const AnyOperand& prefix, std::span<const Saveable> saveables, const SaverOptions& options) {
  check_names_differ(saveables);
  std::vector<Listing> shards(shard_count(saveables, options));
  for (const Saveable& saveable : saveables) std::ranges::min_element(shards, {}, &Listing::elements)->add(saveable);
  if (saveables.empty()) {
    // The ops take at least one tensor.
    shards[0].add({.name = "_empty", .save = [&] { return std::vector<AnyOperand>{constant(prefix.scope(), 0)}; }});
  }
  if (shards.size() > 1) return save_shards(prefix, shards, options.format);
  return once_done(prefix, {shards[0].write(prefix, options.format)});
}

Operation restore_from(const Saveable& saveable, std::vector<AnyOperand> values, const SaverOptions& options) {
  if (options.reshape && values.size() == 1 && saveable.shape.is_known()) {
    values[0] = apply_op("Reshape", {values[0], constant<int64_t>(values[0].scope(), saveable.shape)}).outputs[0];
  }
  return saveable.restore(values);
}

Operation apply_restore(const AnyOperand& path, std::span<const Saveable> saveables, const SaverOptions& options) {
  check_names_differ(saveables);
  Listing all;
  for (const Saveable& saveable : saveables) all.add(saveable);
  const std::vector<DType> dtypes = all.dtypes();
  all.values.clear();
  std::vector<NodeRef> restored;
  if (!saveables.empty()) {
    const Results read = apply_op("RestoreV2", all.first_inputs(path), {{"dtypes", dtypes}});
    auto next = read.outputs.begin();
    for (const Saveable& saveable : saveables) {
      const auto first = std::exchange(next, next + std::ssize(saveable.suffixes));
      restored.emplace_back(restore_from(saveable, {first, next}, options));
    }
  }
  return run_after(path.scope(), restored);
}

}  // namespace runnel::train
