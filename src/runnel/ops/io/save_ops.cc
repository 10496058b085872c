// Ops that write checkpoints and name their shards.

#include <unistd.h>

#include "runnel/base/file.h"
#include "runnel/base/folders.h"
#include "runnel/formats/checkpoint_v1.h"
#include "runnel/graph/file_access.h"
#include "runnel/ops/array/moving.h"

namespace runnel {
namespace {

using Writer = void (*)(const std::string&, std::span<const SavedTensor>, ThreadPool&);

void write_v1(const std::string& path, std::span<const SavedTensor> tensors, ThreadPool& /*pool*/) {
  write_v1_checkpoint(path, tensors);
}

/// The inputs are the path, the names, the slices if it `takes_slices`, and then the tensors.
OpSpec save_op(std::string_view name, Writer write, bool takes_slices) {
  const int first_saved = takes_slices ? 3 : 2;
  const auto rule = [=](ShapeContext& c) {
    check_loose_scalar(c, 0, "the checkpoint's name");
    Shape names = c.with_rank(1, 1, "tensor_names");
    if (takes_slices) names = merge(names, c.with_rank(2, 1, "shape_and_slices"));
    if (const int count = c.input_count() - first_saved; !names.compatible_with({count})) {
      throw InvalidArgument("there are {} tensor names and {} tensors, which must be as many", names[0], count);
    }
  };
  const Kernel kernel = [=](KernelContext& c) {
    const std::string& path = c.input(0).item<std::string>();
    PathGuard(c, 0, PathGuard::Kind::checkpoint).check_write(path);
    std::vector<SavedTensor> tensors;
    for (int i = 0; i < c.input(1).size(); ++i) {
      tensors.push_back({.name = c.input(1).values<std::string>()[i], .value = c.input(first_saved + i)});
      const std::string slice = takes_slices ? c.input(2).values<std::string>()[i] : "";
      if (!slice.empty()) tensors.back().slice = parse_tensor_slice(slice);
    }
    write(path, tensors, c.pool());
  };
  return {.name = name, .shape = rule, .kernel = [kernel](const Attrs&) { return kernel; }};
}

void merge_rule(ShapeContext& c) {
  c.with_rank(0, 1, "checkpoint_prefixes");
  c.with_rank(1, 0, "destination_prefix");
}

Kernel merge_kernel(const Attrs& attrs) {
  return [remove_folders = attrs.get<bool>("delete_old_dirs"),
          allow_missing = attrs.get<bool>("allow_missing_files")](KernelContext& c) {
    const PathGuard parts_guard(c, 0, PathGuard::Kind::checkpoint);
    const std::string& merged = c.input(1).item<std::string>();
    PathGuard(c, 1, PathGuard::Kind::checkpoint).check_write(merged);
    std::vector<std::string> parts;
    for (const std::string& prefix : c.input(0).values<std::string>()) {
      parts_guard.check_write(prefix);
      if (!allow_missing || file_exists(prefix + ".index")) parts.push_back(prefix);
    }
    if (parts.empty()) throw InvalidArgument("there is no checkpoint to merge among {}", c.input(0));
    merge_checkpoints(parts, merged);
    for (const std::string& prefix : parts) {
      const std::string folder = folder_of(prefix);
      if (remove_folders && parts_guard.may_write(folder)) rmdir(folder.c_str());  // One that is not empty stays.
    }
  };
}

void shard_name_rule(ShapeContext& c) {
  for (int i = 0; i < c.input_count(); ++i) c.with_rank(i, 0, i == 0 ? "basename" : "a shard's number or count");
  c.set_output(0, {});
}

void shard_name_kernel(KernelContext& c) {
  const std::string shard = c.input_count() == 3 ? fmt::format("{:05}", c.input(1).as_index()) : "?????";
  const int64_t count = c.input(c.input_count() - 1).as_index();
  c.set_output(0, scalar(fmt::format("{}-{}-of-{:05}", c.input(0).item<std::string>(), shard, count)));
}

}  // namespace

OpTable save_ops() {
  return {save_op("SaveV2", write_checkpoint, true),
          save_op("SaveSlices", write_v1, true),
          save_op("Save", write_v1, false),
          {.name = "MergeV2Checkpoints", .shape = merge_rule, .kernel = merge_kernel},
          {.name = "ShardedFilename", .shape = shard_name_rule, .kernel = plain_kernel(shard_name_kernel)},
          {.name = "ShardedFilespec", .shape = shard_name_rule, .kernel = plain_kernel(shard_name_kernel)}};
}

}  // namespace runnel
