#include "runnel/base/file.h"
#include "runnel/formats/checkpoint.h"
#include "runnel/graph/file_access.h"
#include "runnel/graph/op_spec.h"

namespace runnel {
namespace {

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

void restore(KernelContext& c) {
  const std::string& prefix = c.input(0).item<std::string>();
  FileAccess::of(c.resources())->check_read(prefix);
  if (file_exists(prefix) && !file_exists(prefix + ".index")) {
    throw Unimplemented("'{}' is a file. Runnel reads V2 checkpoints, by the name that comes before '.index'.", prefix);
  }
  const std::span<const std::string> names = c.input(1).values<std::string>();
  const std::span<const std::string> slices = c.input(2).values<std::string>();
  const CheckpointReader checkpoint(prefix);
  std::vector<std::string> whole_names;
  for (int i = 0; i < c.output_count(); ++i) {
    if (const DType saved = checkpoint.spec(names[i]).dtype; saved != c.output_dtype(i)) {
      throw InvalidArgument("'{}' was saved as {}, not {}", names[i], saved, c.output_dtype(i));
    }
    if (slices[i].empty()) whole_names.push_back(names[i]);
  }
  std::vector<Tensor> wholes = checkpoint.read_all(whole_names, c.pool());
  auto whole = wholes.begin();
  for (int i = 0; i < c.output_count(); ++i) {
    c.set_output(i, slices[i].empty() ? std::move(*whole++) : checkpoint.read(names[i], parse_tensor_slice(slices[i])));
  }
}

}  // namespace

OpTable restore_ops() { return {{.name = "RestoreV2", .shape = restore_shape, .kernel = plain_kernel(restore)}}; }

}  // namespace runnel
