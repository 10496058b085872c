// The function is the op's first input, a constant. So it lives as long as the graph or the eager call, and whatever
// writes a graph refuses it by name. The two ops are in no registry, since no file can hold them.

#include "runnel/functions/callback.h"

#include "runnel/graph/op_spec.h"
#include "runnel/graph/scope.h"

namespace runnel {
namespace {

struct HeldFunction final : Object {
  explicit HeldFunction(HostFunction function) : function(std::move(function)) {}
  std::string kind() const override { return "C++ callback, which exists only in this process"; }

  HostFunction function;
};

void callback_rule(ShapeContext& c) {
  const auto& shapes = c.attr<std::vector<Shape>>("shapes");
  for (int i = 0; i < c.output_count(); ++i) c.set_output(i, shapes[i]);
}

std::vector<Tensor> call(const HostFunction& function, std::span<const Tensor> arguments) {
  try {
    return function(arguments);
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    throw Unknown("the callback failed: {}", error.what());
  } catch (...) {
    throw Unknown("the callback threw something that is not a std::exception");
  }
}

void callback_kernel(KernelContext& c) {
  std::vector<Tensor> arguments;
  for (int i = 1; i < c.input_count(); ++i) arguments.push_back(c.input(i).retained());
  std::vector<Tensor> results = call(c.object<HeldFunction>(0).function, arguments);
  if (std::ssize(results) != c.output_count()) {
    throw InvalidArgument("the callback gave {} tensors, but {} were declared", results.size(), c.output_count());
  }
  for (int i = 0; i < c.output_count(); ++i) {
    Tensor& result = results[i];
    if (result.dtype() != c.output_dtype(i) || !result.shape().compatible_with(c.output_shape(i))) {
      throw InvalidArgument("result {} of the callback is {}{}, but was declared as {}{}", i, result.dtype(),
                            result.shape(), c.output_dtype(i), c.output_shape(i));
    }
    // The function may go on to change a tensor that it still holds.
    c.set_output(i, result.is_unique() ? std::move(result) : result.copy());
  }
}

Op make_op(std::string_view name, std::string_view flags) {
  // Never destroyed, like the registry's ops.
  const auto* spec = new OpSpec{.name = name, .shape = callback_rule, .kernel = plain_kernel(callback_kernel)};
  return {parse_signature(fmt::format("runnel.{}(function: variant, input: Tin) -> (output: Tout) [Tin: list(type) >= "
                                      "0; Tout: list(type) >= 0; shapes: list(shape) >= 0]{} -- Calls a C++ function.",
                                      name, flags)),
          *spec};
}

const Op& callback_op(bool pure) {
  static const auto* const with_effects = new Op(make_op("Callback", " is_stateful"));
  static const auto* const without_effects = new Op(make_op("PureCallback", ""));
  return pure ? *without_effects : *with_effects;
}

}  // namespace

Results callback(Scope scope, HostFunction function, const std::vector<AnyOperand>& inputs,
                 const std::vector<TensorSpec>& results, CallbackOptions options) {
  if (!function) throw InvalidArgument("a callback needs a function");
  std::vector<AnyOperand> all_inputs = inputs;
  {
    const HoldExactName hold(scope);
    const Variant held{std::make_shared<HeldFunction>(std::move(function))};
    all_inputs.insert(all_inputs.begin(), scope.environment().constant(scalar(held)));
  }
  std::vector<DType> dtypes;
  std::vector<Shape> shapes;
  for (const TensorSpec& result : results) {
    dtypes.push_back(result.dtype);
    shapes.push_back(result.shape);
  }
  return scope.environment().apply(callback_op(options.pure), all_inputs,
                                   {{"Tout", std::move(dtypes)}, {"shapes", std::move(shapes)}});
}

}  // namespace runnel
