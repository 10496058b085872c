// Ops that read, write and list whole files.

#include <algorithm>

#include "runnel/base/file.h"
#include "runnel/base/folders.h"
#include "runnel/formats/raw_bytes.h"
#include "runnel/graph/file_access.h"
#include "runnel/graph/op_spec.h"

namespace runnel {
namespace {

void read_rule(ShapeContext& c) { c.set_output(0, c.with_rank(0, 0, "filename")); }

void read_kernel(KernelContext& c) {
  const std::string& path = c.input(0).item<std::string>();
  PathGuard(c, 0).check_read(path);
  c.set_output(0, scalar(read_file(path)));
}

void write_rule(ShapeContext& c) {
  c.with_rank(0, 0, "filename");
  c.with_rank(1, 0, "contents");
}

void write_kernel(KernelContext& c) {
  const std::string& path = c.input(0).item<std::string>();
  PathGuard(c, 0).check_write(path);
  create_folder_of(path);
  write_file(path, {c.input(1).item<std::string>()});
}

void matching_rule(ShapeContext& c) {
  if (c.shape(0).rank() > 1) throw InvalidArgument("pattern must be a scalar or a vector, not {}", c.shape(0));
  c.set_output(0, {unknown});
}

void matching_kernel(KernelContext& c) {
  const PathGuard guard(c, 0);
  std::vector<std::string> paths;
  for (const std::string& pattern : c.input(0).values<std::string>()) {
    const bool is_trusted = guard.trusts(pattern);
    const auto check = [&](const std::string& path) {
      if (!is_trusted) guard.check_read(path);
    };
    // Where the search starts in the working folder, TensorFlow's results say so.
    const bool starts_here = has_wildcards(std::string_view(pattern).substr(0, pattern.find('/')));
    std::ranges::move(paths_matching(starts_here ? "./" + pattern : pattern, check), std::back_inserter(paths));
  }
  std::ranges::sort(paths);
  c.set_output(0, Tensor::from<std::string>(paths, {std::ssize(paths)}));
}

Tensor read_elements(const std::string& path, DType dtype, const Shape& shape) {
  if (!is_plain(dtype)) throw Unimplemented("a file of raw elements cannot hold {}", dtype);
  const InputFile file(path);
  file.check_holds(0, checked_byte_size(dtype, shape));
  Tensor tensor(dtype, shape);
  file.read(0, tensor.bytes());
  normalize_elements(tensor, std::endian::little);
  return tensor;
}

// The file is read once, into memory of the session's own. A mapping would crash the host if the file were cut short.
Kernel immutable_kernel(const Attrs& attrs) {
  return [path = attrs.get<std::string>("memory_region_name")](KernelContext& c) {
    c.set_output(0, *c.state<Tensor>([&] {
      PathGuard(c.resources()).check_read(path);
      return std::make_shared<Tensor>(read_elements(path, c.output_dtype(0), c.output_shape(0)));
    }));
  };
}

void configuration_rule(ShapeContext& c) {
  c.with_rank(0, 0, "scheme");
  c.with_rank(1, 0, "key");
  c.with_rank(2, 0, "value");
}

// Only plug-ins give TensorFlow a file system that has options. For its own it gives this error too.
void configuration_kernel(KernelContext& c) {
  throw Unimplemented("cannot set option {:?} for scheme {:?}: the only file system is the local one, and it has none",
                      c.input(1).item<std::string>(), c.input(0).item<std::string>());
}

OpSpec file_op(std::string_view name, void (*rule)(ShapeContext&), std::function<Kernel(const Attrs&)> kernel) {
  return {
      .name = name, .shape = rule, .kernel = std::move(kernel), .gradient = no_gradient, .traits = {.impure = true}};
}

}  // namespace

OpTable file_ops() {
  return {
      file_op("ReadFile", read_rule, plain_kernel(read_kernel)),
      file_op("WriteFile", write_rule, plain_kernel(write_kernel)),
      file_op("MatchingFiles", matching_rule, plain_kernel(matching_kernel)),
      file_op("FileSystemSetConfiguration", configuration_rule, plain_kernel(configuration_kernel)),
      file_op("ImmutableConst", [](ShapeContext& c) { c.set_output(0, c.attr<Shape>("shape")); }, immutable_kernel)};
}

}  // namespace runnel
