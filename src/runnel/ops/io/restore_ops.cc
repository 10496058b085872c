#include "runnel/base/file.h"
#include "runnel/formats/checkpoint.h"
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
  if (file_exists(prefix) && !file_exists(prefix + ".index")) {
    throw Unimplemented("'{}' is a file. Runnel reads V2 checkpoints, by the name that comes before '.index'.", prefix);
  }
  const std::span<const std::string> names = c.input(1).values<std::string>();
  const std::span<const std::string> slices = c.input(2).values<std::string>();
  const CheckpointReader checkpoint(prefix);
  int64_t elements = 0;
  for (int i = 0; i < c.output_count(); ++i) {
    const TensorSpec saved = checkpoint.spec(names[i]);
    if (saved.dtype != c.output_dtype(i)) {
      throw InvalidArgument("'{}' was saved as {}, not {}", names[i], saved.dtype, c.output_dtype(i));
    }
    elements += saved.shape.size();
  }
  std::vector<Tensor> tensors(names.size());
  // Most of the time goes in faulting fresh pages in, which threads can do side by side.
  constexpr int64_t elements_worth_threads = 1 << 20;
  ThreadPool& pool = elements >= elements_worth_threads ? c.pool() : ThreadPool::serial();
  pool.run(std::ssize(tensors), [&](int64_t i) {
    tensors[i] =
        slices[i].empty() ? checkpoint.read(names[i]) : checkpoint.read(names[i], parse_tensor_slice(slices[i]));
  });
  for (int i = 0; i < c.output_count(); ++i) c.set_output(i, std::move(tensors[i]));
}

}  // namespace

OpTable restore_ops() { return {{.name = "RestoreV2", .shape = restore_shape, .kernel = plain_kernel(restore)}}; }

}  // namespace runnel
