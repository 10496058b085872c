#include "runnel/base/file.h"
#include "runnel/base/folders.h"
#include "runnel/formats/checkpoint.h"
#include "runnel/formats/checkpoint_v1.h"
#include "runnel/graph/file_access.h"
#include "runnel/graph/op_spec.h"
#include "runnel/ops/io/checkpoint_access.h"

namespace runnel {
namespace {

void check_saved_type(std::string_view name, DType saved, DType wanted) {
  if (saved != wanted) throw InvalidArgument("'{}' was saved as {}, not {}", name, saved, wanted);
}

/// The files that input 0 names as a V1 checkpoint, if the session may read them.
std::vector<std::string> v1_files(const KernelContext& c) {
  const std::string& pattern = c.input(0).item<std::string>();
  const PathGuard guard(c, 0, PathGuard::Kind::checkpoint);
  guard.check_read(pattern);
  if (file_exists(pattern)) return {pattern};
  const bool is_trusted = guard.trusts(pattern);
  const auto check = [&](const std::string& path) {
    if (!is_trusted) guard.check_read(path);
  };
  // A folder that is called "model [1]" is not a pattern.
  const std::string folder = folder_of(pattern);
  std::vector<std::string> paths = paths_matching(pattern, check, folder_exists(folder) ? folder.size() : 0);
  std::erase_if(paths, folder_exists);
  return paths;
}

void restore_shape(ShapeContext& c) {
  if (c.shape(0).is_known() && c.shape(0).size() != 1) {
    throw InvalidArgument("the prefix must be one string, not a tensor of shape {}", c.shape(0));
  }
  const Shape names = merge(c.with_rank(1, 1, "tensor_names"), c.with_rank(2, 1, "shape_and_slices"));
  if (!names.compatible_with({c.output_count()})) {
    throw InvalidArgument("there are {} tensor names and {} types, which must be as many", names[0], c.output_count());
  }
  // In a run the kernel allocates, as it reads.
  const Tensor* slices = c.running() ? nullptr : c.value(2);
  for (int i = 0; slices && i < c.output_count(); ++i) {
    const std::string& slice = slices->values<std::string>()[i];
    if (!slice.empty()) c.set_output(i, parse_tensor_slice(slice).shape);
  }
}

/// Input 1 has the tensors' names. `slices` has a string for each, which is empty for a whole tensor.
void restore_v1(KernelContext& c, std::span<const std::string> slices) {
  const V1CheckpointReader checkpoint(c.input(0).item<std::string>(), v1_files(c));
  for (int i = 0; i < c.output_count(); ++i) {
    const std::string& name = c.input(1).values<std::string>()[i];
    Tensor value = slices[i].empty() ? checkpoint.read(name) : checkpoint.read(name, parse_tensor_slice(slices[i]));
    check_saved_type(name, value.dtype(), c.output_dtype(i));
    c.set_output(i, std::move(value));
  }
}

void restore(KernelContext& c) {
  const std::string& prefix = c.input(0).item<std::string>();
  check_v2_files(c, prefix);
  const std::span<const std::string> names = c.input(1).values<std::string>();
  const std::span<const std::string> slices = c.input(2).values<std::string>();
  if (!file_exists(prefix + ".index") && !v1_files(c).empty()) return restore_v1(c, slices);
  const CheckpointReader checkpoint(prefix);
  std::vector<std::string> whole_names;
  for (int i = 0; i < c.output_count(); ++i) {
    check_saved_type(names[i], checkpoint.spec(names[i]).dtype, c.output_dtype(i));
    if (slices[i].empty()) whole_names.push_back(names[i]);
  }
  std::vector<Tensor> wholes = checkpoint.read_all(whole_names, c.pool());
  auto whole = wholes.begin();
  for (int i = 0; i < c.output_count(); ++i) {
    c.set_output(i, slices[i].empty() ? std::move(*whole++) : checkpoint.read(names[i], parse_tensor_slice(slices[i])));
  }
}

void restore_one_shape(ShapeContext& c) {
  for (int i = 0; i < c.input_count(); ++i) c.with_rank(i, 0, "a file pattern, tensor name or slice");
  const Tensor* slice = c.running() || c.input_count() < 3 ? nullptr : c.value(2);
  if (slice && !slice->item<std::string>().empty())
    c.set_output(0, parse_tensor_slice(slice->item<std::string>()).shape);
}

void restore_one(KernelContext& c) {
  const std::string slice = c.input_count() > 2 ? c.input(2).item<std::string>() : "";
  restore_v1(c, {&slice, 1});
}

}  // namespace

OpTable restore_ops() {
  return {{.name = "RestoreV2", .shape = restore_shape, .kernel = plain_kernel(restore)},
          {.name = "Restore", .shape = restore_one_shape, .kernel = plain_kernel(restore_one)},
          {.name = "RestoreSlice", .shape = restore_one_shape, .kernel = plain_kernel(restore_one)}};
}

}  // namespace runnel
