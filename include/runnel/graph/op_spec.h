#pragma once

// How an op is implemented. docs/adding-an-op.md walks through it.

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "runnel/graph/kernel_context.h"
#include "runnel/graph/registry.h"
#include "runnel/graph/shape_context.h"
#include "runnel/graph/work.h"

namespace runnel {

class GradientContext;

/// The ways in which an op differs from one that reads dense inputs and writes fresh outputs.
struct OpTraits {
  /// Each output is the input of the same number under the shape that the rule gives. It needs no kernel.
  bool views_input = false;
  /// With `views_input`: the rule checks nothing and changes no shape, so a plan may drop the op.
  bool is_identity = false;
  /// The shape rule always gives the outputs' values, from known shapes alone. It needs no kernel.
  bool reads_only_shapes = false;
  /// It only moves the elements of its first argument, so it can be run on shape vectors with unknown entries.
  bool rearranges = false;
  /// It touches something outside its arguments, though its signature is not stateful and has no ref or resource.
  bool impure = false;
  /// It has no inputs, and gives the same handle whenever a session runs it.
  bool names_resource = false;
  /// Its kernel may call `suspend`.
  bool blocks = false;
  /// The compiler turns it into a loop, a branch or a call. It has no kernel of its own.
  bool is_structure = false;
};

/// Binds a shape rule, a kernel and a gradient to an op's name.
struct OpSpec {
  std::string_view name;
  /// Checks the inputs and sets the outputs' shapes. It runs on partial shapes while a graph is built, and on real
  /// tensors before the kernel. An output that it leaves unknown is allocated by the kernel.
  std::function<void(ShapeContext&)> shape;
  /// Describes the op as one primitive, which can be fused and run on any device. It is called after the rule, with
  /// every shape known. It gives nothing where the kernel has to run instead, or if it needs a value that is not known.
  std::function<std::optional<Work>(const ShapeContext&)> work;
  /// Like `work`, for an op that is several primitives. If it has a kernel too, that serves where nothing is fused.
  std::function<std::optional<Stages>(const ShapeContext&)> stages;
  /// Stages that only a session or an `Eager` with a GPU uses, for an op that is faster on the CPU as its kernel. They
  /// may read and update variables. It is called only if the elements of every array are plain.
  std::function<std::optional<Stages>(const ShapeContext&)> device_stages;
  /// Reads the attributes once, and gives the kernel.
  std::function<Kernel(const Attrs&)> kernel;
  /// Builds the inputs' gradients out of other ops.
  std::function<void(GradientContext&)> gradient;
  OpTraits traits;
};

/// A file `ops/FAMILY/NAME_ops.cc` defines `OpTable NAME_ops()`, which the build hands to the registry.
using OpTable = std::vector<OpSpec>;

/// Every such table. The build writes this function.
std::vector<OpTable> builtin_op_tables();

/// `OpSpec::kernel` for a kernel that reads no attributes.
std::function<Kernel(const Attrs&)> plain_kernel(void (*kernel)(KernelContext&));

/// `OpSpec::gradient` for an op through which no gradient flows, as opposed to one whose gradient is missing.
void no_gradient(GradientContext& context);

/// Whether Runnel can run the op.
bool has_kernel(const Op& op);

}  // namespace runnel
