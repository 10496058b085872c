#include "runnel/ops/math/function_kernel.h"

#include "runnel/ops/math/recipes.h"

namespace runnel {

void compute_in_pieces(KernelContext& c, DType computed, int64_t cycles,
                       FunctionRef<void(std::span<const Tensor>, Tensor&)> function) {
  const Shape& shape = c.output_shape(0);
  std::vector<Tensor> arguments;
  arguments.reserve(c.input_count());
  for (int i = 0; i < c.input_count(); ++i) arguments.push_back(converted(c.input(i), computed, shape, c.pool()));
  const Tensor result(computed, shape);
  c.pool().for_ranges(result.size(), cycles, [&](int64_t first, int64_t last) {
    std::vector<Tensor> pieces = arguments;
    for (Tensor& piece : pieces) piece = piece.view(first, {last - first});
    Tensor piece = result.view(first, {last - first});
    function(pieces, piece);
  });
  c.set_output(0, converted(result, c.output_dtype(0), shape, c.pool()));
}

OpSpec kernel_op(OpSpec op, std::function<Kernel(const Attrs&)> kernel) {
  op.work = nullptr;
  op.kernel = std::move(kernel);
  return op;
}

OpSpec with_kernel_for(DTypeSet dtypes, std::function<Kernel(const Attrs&)> kernel, OpSpec op) {
  op.kernel = std::move(kernel);
  op.work = [dtypes, recipe = std::move(op.work)](const ShapeContext& c) {
    return dtypes.contains(c.dtype(0)) ? std::nullopt : recipe(c);
  };
  return op;
}

OpSpec fitted_op(std::string_view name, double (*function)(double), UnaryRecipe recipe, UnaryGradient gradient) {
  return with_kernel_for(DType::float64, function_kernel(function), widened_op(name, recipe, gradient));
}

}  // namespace runnel
