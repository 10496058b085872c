// The small ops that go with branches and loops.

#include <algorithm>

#include "runnel/graph/op_spec.h"
#include "runnel/graph/truth.h"

namespace runnel {
namespace {

void gives_scalar(ShapeContext& c) { c.set_output(0, {}); }

void fake_rule(ShapeContext& c) {
  const auto& declared = c.attr<Shape>("shape");
  Dims dims = declared.dims();
  std::ranges::replace(dims, unknown, int64_t{0});
  c.set_output(0, c.running() ? Shape(dims) : declared);
}

void fake_kernel(KernelContext& c) { c.set_output(0, Tensor::zeros(c.output_dtype(0), c.output_shape(0))); }

// A graph is lowered before any of it is placed on a device, so the branch for the CPU is the one that suits.
Kernel device_index_kernel(const Attrs& attrs) {
  const auto& names = attrs.get<std::vector<std::string>>("device_names");
  return [index = static_cast<int32_t>(std::ranges::find(names, "CPU") - names.begin())](KernelContext& c) {
    c.set_output(0, scalar(index));
  };
}

void ref_select_rule(ShapeContext& c) {
  c.with_rank(0, 0, "the index");
  Shape shape = c.shape(1);
  for (int i = 2; i < c.input_count(); ++i) shape = relax(shape, c.shape(i));
  c.set_output(0, std::move(shape));
}

void ref_select_kernel(KernelContext& c) {
  const int64_t index = c.input(0).as_index();
  const int count = c.input_count() - 1;
  if (index < 0 || index >= count) throw InvalidArgument("index {} is out of range for {} refs", index, count);
  c.set_output(0, c.input(static_cast<int>(index) + 1));
}

// A model must not be able to end its host's process, as it can in TensorFlow.
Kernel abort_kernel(const Attrs& attrs) {
  return [message = attrs.get<std::string>("error_msg")](KernelContext&) {
    throw Aborted("the graph asked to stop{}{}", message.empty() ? "" : ": ", message);
  };
}

}  // namespace

OpTable control_ops() {
  return {
      {.name = "ToBool",
       .shape = gives_scalar,
       .kernel = plain_kernel([](KernelContext& c) { c.set_output(0, scalar(is_true(c.input(0)))); }),
       .gradient = no_gradient},
      {.name = "FakeParam", .shape = fake_rule, .kernel = plain_kernel(fake_kernel), .gradient = no_gradient},
      {.name = "DeviceIndex", .shape = gives_scalar, .kernel = device_index_kernel, .gradient = no_gradient},
      {.name = "RefSelect", .shape = ref_select_rule, .kernel = plain_kernel(ref_select_kernel)},
      // A segment on a device has finished before any kernel that follows it starts.
      {.name = "SyncDevice", .kernel = plain_kernel([](KernelContext&) {})},
      {.name = "Abort", .kernel = abort_kernel, .traits = {.impure = true}},
  };
}

}  // namespace runnel
