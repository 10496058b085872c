#include "compute/map_testing.h"

#include "runnel/base/memory.h"
#include "runnel/compute/instruction_set.h"
#include "runnel/tensor/dispatch.h"

namespace runnel::map_testing {

using Testable = Join<Reals, Types<bool>>;

void for_each_instruction_set(FunctionRef<void()> check) {
  for (const InstructionSet& set : available_instruction_sets()) {
    const ForceInstructionSet forced(set);
    SCOPED_TRACE(set.name);
    check();
  }
}

Tensor from_doubles(DType dtype, const std::vector<double>& values) {
  Tensor tensor(dtype, {std::ssize(values)});
  dispatch<Testable>(dtype, [&]<class T>() {
    T* next = tensor.values<T>().data();
    for (const double value : values) *next++ = T(static_cast<Widened<T>>(value));
  });
  return tensor;
}

std::vector<double> to_doubles(const Tensor& tensor) {
  std::vector<double> values;
  dispatch<Testable>(tensor.dtype(),
                     [&]<class T>() { values.assign(tensor.values<T>().begin(), tensor.values<T>().end()); });
  return values;
}

void run_step(const Primitive& primitive, const std::vector<Tensor>& inputs, std::vector<Tensor> outputs,
              ThreadPool& pool) {
  std::vector<const void*> sources;
  std::vector<void*> results;
  for (const Tensor& input : inputs) sources.push_back(input.data());
  for (Tensor& output : outputs) results.push_back(output.data());
  const Step step = prepare_primitive(primitive, {.threads = pool.threads()});
  ScratchBuffer scratch;
  step.run({.inputs = sources, .outputs = results, .scratch = scratch.reserve(step.scratch_bytes), .pool = pool});
}

std::vector<Tensor> run_map(const Map& map, const std::vector<Tensor>& inputs, ThreadPool& pool) {
  std::vector<Tensor> outputs;
  for (const Expr& recipe : map.outputs) {
    const bool is_reduced = map.reduction && &recipe == &map.outputs.back();
    int64_t size = 1;
    for (int axis = 0; axis < map.shape.rank(); ++axis)
      size *= is_reduced && map.reduction->axes[axis] ? 1 : map.shape[axis];
    outputs.emplace_back(recipe.dtype(), Shape{size});
  }
  run_step(map, inputs, outputs, pool);
  return outputs;
}

Map broadcasting_map(const std::vector<Tensor>& inputs, std::vector<Expr> recipes) {
  Map map{.outputs = std::move(recipes)};
  for (const Tensor& input : inputs) map.shape = broadcast(map.shape, input.shape());
  for (const Tensor& input : inputs) map.inputs.push_back({input.dtype(), broadcast_strides(input.shape(), map.shape)});
  return map;
}

Tensor map_unary(FunctionRef<Expr(const Expr&)> function, const Tensor& x) {
  return run_map(broadcasting_map({x}, {function(Expr::input(0, x.dtype()))}), {x})[0];
}

}  // namespace runnel::map_testing
