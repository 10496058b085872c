// Ops that write V2 checkpoints and name their shards.

#include <unistd.h>

#include "runnel/base/file.h"
#include "runnel/formats/checkpoint_writer.h"
#include "runnel/graph/file_access.h"
#include "runnel/ops/array/moving.h"

namespace runnel {
namespace {

constexpr int first_saved_input = 3;

void save_rule(ShapeContext& c) {
  check_loose_scalar(c, 0, "the prefix");
  const Shape names = merge(c.with_rank(1, 1, "tensor_names"), c.with_rank(2, 1, "shape_and_slices"));
  if (const int count = c.input_count() - first_saved_input; !names.compatible_with({count})) {
    throw InvalidArgument("there are {} tensor names and {} tensors, which must be as many", names[0], count);
  }
}

void save_kernel(KernelContext& c) {
  const std::string& prefix = c.input(0).item<std::string>();
  FileAccess::of(c.resources())->check_write(prefix);
  std::vector<SavedTensor> tensors;
  for (int i = 0; i < c.input(1).size(); ++i) {
    tensors.push_back({.name = c.input(1).values<std::string>()[i], .value = c.input(first_saved_input + i)});
    const std::string& slice = c.input(2).values<std::string>()[i];
    if (!slice.empty()) tensors.back().slice = parse_tensor_slice(slice);
  }
  write_checkpoint(prefix, tensors);
}

void merge_rule(ShapeContext& c) {
  c.with_rank(0, 1, "checkpoint_prefixes");
  c.with_rank(1, 0, "destination_prefix");
}

Kernel merge_kernel(const Attrs& attrs) {
  return [remove_folders = attrs.get<bool>("delete_old_dirs"),
          allow_missing = attrs.get<bool>("allow_missing_files")](KernelContext& c) {
    const std::shared_ptr<FileAccess> files = FileAccess::of(c.resources());
    const std::string& merged = c.input(1).item<std::string>();
    files->check_write(merged);
    std::vector<std::string> parts;
    for (const std::string& prefix : c.input(0).values<std::string>()) {
      files->check_write(prefix);
      if (!allow_missing || file_exists(prefix + ".index")) parts.push_back(prefix);
    }
    if (parts.empty()) throw InvalidArgument("there is no checkpoint to merge among {}", c.input(0));
    merge_checkpoints(parts, merged);
    for (const std::string& prefix : parts) {
      const std::string folder = prefix.substr(0, prefix.rfind('/') + 1);
      if (remove_folders && files->may_write(folder)) rmdir(folder.c_str());  // One that is not empty stays.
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
  return {{.name = "SaveV2", .shape = save_rule, .kernel = plain_kernel(save_kernel)},
          {.name = "MergeV2Checkpoints", .shape = merge_rule, .kernel = merge_kernel},
          {.name = "ShardedFilename", .shape = shard_name_rule, .kernel = plain_kernel(shard_name_kernel)},
          {.name = "ShardedFilespec", .shape = shard_name_rule, .kernel = plain_kernel(shard_name_kernel)}};
}

}  // namespace runnel
