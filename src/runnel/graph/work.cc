#include "runnel/graph/work.h"

namespace runnel {

int Stages::add(Primitive primitive, std::vector<int> inputs, TensorSpec result) {
  list.push_back({std::move(primitive), std::move(inputs), std::move(result)});
  return input_count + static_cast<int>(list.size()) - 1;
}

int Stages::add_on_host(Kernel kernel, std::vector<int> inputs, TensorSpec result) {
  const int number = add({}, std::move(inputs), std::move(result));
  list.back().kernel = std::move(kernel);
  return number;
}

int Stages::add_constant(Tensor value) {
  const int number = add({}, {}, {value.dtype(), value.shape()});
  list.back().constant = std::move(value);
  return number;
}

void Stages::add_update(PlaceRows primitive, std::vector<int> inputs) {
  add(std::move(primitive), std::move(inputs), {});
  list.back().is_update = true;
}

Work elementwise(const ShapeContext& context, const Shape& shape, std::vector<int> inputs,
                 FunctionRef<std::vector<Expr>(std::span<const Expr>)> recipes) {
  Map map{.shape = shape};
  std::vector<Expr> elements;
  for (const int input : inputs) {
    const bool is_variable = context.is_ref(input) || context.dtype(input) == DType::resource;
    const TensorSpec array =
        is_variable ? context.variable(input) : TensorSpec{context.dtype(input), context.shape(input)};
    elements.push_back(Expr::input(static_cast<int>(elements.size()), array.dtype));
    map.inputs.push_back({array.dtype, broadcast_strides(array.shape, shape)});
  }
  map.outputs = recipes(elements);
  return {.primitive = std::move(map), .inputs = std::move(inputs)};
}

}  // namespace runnel
