// Ops that name, read, describe and destroy variables.

#include <memory>
#include <string>

#include "runnel/graph/gradient_context.h"
#include "runnel/graph/op_spec.h"
#include "runnel/graph/variable_state.h"
#include "runnel/ops/boosted_trees/created_resource.h"
#include "runnel/ops/summary/summary_writer.h"
#include "runnel/ops/variables/variable_update.h"

namespace runnel {
namespace {

/// What the attributes of an op that names a variable say.
struct Declaration {
  bool is_ref;
  TensorSpec contents;
  std::string container;
  std::string shared_name;
  std::string debug_name;
};

std::shared_ptr<Object> new_variable(const Declaration& declaration, std::string_view name) {
  auto variable = std::make_shared<VariableState>(std::string(name), declaration.is_ref, declaration.contents);
  const auto& [dtype, shape] = declaration.contents;
  // TensorFlow counts a ref variable with no elements as initialized from the start.
  if (declaration.is_ref && shape.is_known() && shape.size() == 0) {
    VariableLock(*variable).assign(*variable, Tensor(dtype, shape));
  }
  return variable;
}

std::string_view resource_name(const Declaration& declaration, std::string_view node_name) {
  if (!declaration.shared_name.empty()) return declaration.shared_name;
  if (node_name.empty()) return anonymous_name;  // An eager op has no node.
  // To TensorFlow's VarHandleOp the empty name is one like any other, so all such nodes share a variable.
  return declaration.is_ref ? node_name : "";
}

Tensor handle_of(const Declaration& declaration, const KernelContext& c) {
  const std::string_view name = resource_name(declaration, c.node_name());
  const auto make = [&] {
    if (!declaration.debug_name.empty()) return new_variable(declaration, declaration.debug_name);
    return new_variable(declaration, name == anonymous_name ? "unnamed" : name);
  };
  const std::string_view kind = declaration.is_ref ? "ref variable" : "variable";
  Tensor handle = scalar(Resource{c.resources().find_or_create(kind, declaration.container, name, make)});
  // Whatever reads a ref relies on the type of its edge.
  if (declaration.is_ref) {
    check_variable_type(object_of<VariableState>(handle).declared().dtype, declaration.contents.dtype);
  }
  return handle;
}

TensorSpec declared_contents(const Attrs& attrs) { return {attrs.get<DType>("dtype"), attrs.get<Shape>("shape")}; }

// The first Variable op predates unknown shapes, and wrote one as a scalar's.
TensorSpec legacy_declared_contents(const Attrs& attrs) {
  TensorSpec contents = declared_contents(attrs);
  if (contents.shape.is_scalar()) contents.shape = Shape::unknown_rank();
  return contents;
}

OpSpec naming_op(std::string_view name, bool is_ref, TensorSpec (*contents)(const Attrs&)) {
  return {.name = name,
          .shape =
              [=](ShapeContext& c) {
                TensorSpec declared = contents(c.attrs());
                c.set_output(0, is_ref ? declared.shape : Shape());
                if (!is_ref) c.set_contents(0, {std::move(declared)});
              },
          .kernel = [=](const Attrs& attrs) -> Kernel {
            const Declaration declaration{is_ref, contents(attrs), attrs.get<std::string>("container"),
                                          attrs.get<std::string>("shared_name"),
                                          attrs.get_or<std::string>("debug_name", "")};
            return [declaration](KernelContext& c) { c.set_output(0, handle_of(declaration, c)); };
          },
          .traits = {.names_resource = true}};
}

void read_shape(ShapeContext& c) {
  TensorSpec held = c.variable(0);
  check_variable_type(held.dtype, c.output_dtype(0));
  c.set_output(0, std::move(held.shape));
}

void read(KernelContext& c) {
  Tensor value = c.variable(0).read();
  check_variable_type(value.dtype(), c.output_dtype(0));  // Another run may have replaced it since the rule ran.
  c.set_output(0, std::move(value));
}

void sizes_shape(ShapeContext& c) {
  const Shape held = variable_contents(c, 0, Code::not_found).shape;
  c.set_output(0, {held.rank()});
  if (held.has_rank()) c.set_sizes(0, held.dims(), {held.rank()});
}

OpSpec is_initialized_op(std::string_view name) {
  return {.name = name,
          .shape = [](ShapeContext& c) { c.set_output(0, {}); },
          .kernel = plain_kernel(
              [](KernelContext& c) { c.output(0).values<bool>()[0] = c.variable(0).snapshot().value.valid(); }),
          .gradient = no_gradient};
}

Kernel destroy(const Attrs& attrs) {
  return [may_be_missing = attrs.get<bool>("ignore_lookup_error")](KernelContext& c) {
    auto* writer = dynamic_cast<SummaryWriterResource*>(&any_object_of(c.input(0)));
    if (writer && (writer->is_open() || !may_be_missing)) writer->close();
    auto* created = dynamic_cast<trees::CreatedResource*>(&any_object_of(c.input(0)));
    if (created) created->destroy(may_be_missing);
    // Any other kind of resource is freed with its last handle, or with the session if it has a name.
    auto* variable = dynamic_cast<VariableState*>(&any_object_of(c.input(0)));
    if (!variable) return;
    VariableLock lock(*variable);
    if (!may_be_missing && !lock.value(*variable).valid()) {
      throw NotFound("variable '{}' has no value to destroy. Set ignore_lookup_error to allow that.", variable->name());
    }
    lock.assign(*variable, {});
  };
}

}  // namespace

OpTable variable_ops() {
  return {
      naming_op("VarHandleOp", false, declared_contents),
      naming_op("VariableV2", true, declared_contents),
      naming_op("Variable", true, legacy_declared_contents),
      is_initialized_op("VarIsInitializedOp"),
      is_initialized_op("IsVariableInitialized"),
      {.name = "ReadVariableOp",
       .shape = read_shape,
       .kernel = plain_kernel(read),
       .gradient = [](GradientContext& g) { g.pass_on(0, 0); }},
      {.name = "VariableShape", .shape = sizes_shape, .gradient = no_gradient, .traits = {.reads_only_shapes = true}},
      {.name = "DestroyResourceOp", .shape = [](ShapeContext&) {}, .kernel = destroy},
      // Reads never copy here, so all that is left to do is to check that there is a value.
      {.name = "DisableCopyOnRead", .shape = [](ShapeContext&) {}, .kernel = plain_kernel([](KernelContext& c) {
                                                                     c.variable(0).read();
                                                                   })},
  };
}

}  // namespace runnel
