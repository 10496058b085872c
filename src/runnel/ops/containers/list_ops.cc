// Tensor lists, which loops use to read and collect one tensor on each iteration.

#include <algorithm>

#include "runnel/api/core.h"
#include "runnel/graph/gradient_context.h"
#include "runnel/graph/operators.h"
#include "runnel/ops/array/moving.h"
#include "runnel/ops/containers/tensor_list.h"

namespace runnel {
namespace {

void check_dtype(DType of_list, DType of_op) {
  if (of_list != of_op) throw InvalidArgument("the list holds {}, but element_dtype is {}", of_list, of_op);
}

void check_fits(const Shape& element, const Shape& expected) {
  if (!element.compatible_with(expected)) {
    throw InvalidArgument("an element of shape {} does not fit the list's element shape {}", element, expected);
  }
}

/// The shape of one row of `stack`.
Shape row_shape(const Shape& stack) { return stack.has_rank() ? without_axis(stack, 0) : stack; }

// Shape rules.

void set_list_output(ShapeContext& c, Shape element) {
  c.set_output(0, {});
  if (!c.running()) c.set_contents(0, {{c.attr<DType>("element_dtype"), std::move(element)}});
}

/// What is known about the elements of the list that is input 0.
Shape declared_element(const ShapeContext& c) {
  c.with_rank(0, 0, "the list's handle");
  if (c.contents(0).empty()) return Shape::unknown_rank();
  check_dtype(c.contents(0)[0].dtype, c.attr<DType>("element_dtype"));
  return c.contents(0)[0].shape;
}

void new_list_rule(ShapeContext& c) {
  c.with_rank(1, 0, "the number of elements");
  set_list_output(c, c.shape_value(0));
}

void from_tensor_rule(ShapeContext& c) {
  Shape element = c.shape_value(1);
  check_fits(row_shape(c.with_min_rank(0, 1, "the tensor")), element);
  set_list_output(c, std::move(element));
}

/// The element is the last input.
void store_rule(ShapeContext& c) {
  Shape element = declared_element(c);
  check_fits(c.shape(c.input_count() - 1), element);
  set_list_output(c, std::move(element));
}

void pop_back_rule(ShapeContext& c) {
  set_list_output(c, declared_element(c));
  c.set_output(1, merge(declared_element(c), c.shape_value(1)));
}

void stack_rule(ShapeContext& c) {
  const int64_t count = std::max(c.attr<int64_t>("num_elements"), unknown);
  c.set_output(0, concatenate({count}, merge(declared_element(c), c.shape_value(1))));
}

void element_shape_rule(ShapeContext& c) {
  if (!c.contents(0).empty() && c.contents(0)[0].shape.has_rank()) c.set_output(0, {c.contents(0)[0].shape.rank()});
}

// Kernels.

const TensorList& input_list(const KernelContext& c, DType dtype) {
  const auto& list = c.object<TensorList>(0);
  check_dtype(list.dtype, dtype);
  return list;
}

/// The shape rule has checked that a scalar is -1.
Shape spelled_shape(const Tensor& sizes) { return sizes.rank() == 0 ? Shape::unknown_rank() : sizes.as_indices(); }

/// The one shape that the list's elements have, as `hint`, the list and then the elements that are set tell it.
Shape common_shape(const TensorList& list, const Shape& hint) {
  Shape common = merge(hint, list.element_shape);
  if (common.is_known()) return common;
  for (const Tensor& element : list.elements) {
    if (element.valid() && element.shape() != common) common = merge(common, element.shape());
  }
  if (common.is_known()) return common;
  throw InvalidArgument("no element of the list is set, and their shape {} is not fully known. Give element_shape.",
                        common);
}

Tensor read_element(const TensorList& list, int64_t index, const Shape& expected) {
  const Tensor& element = list.elements[index];
  if (!element.valid()) return Tensor::zeros(list.dtype, common_shape(list, expected));
  check_fits(element.shape(), expected);
  return element;
}

void check_index(int64_t index, const TensorList& list) {
  if (index < 0 || index >= std::ssize(list.elements)) {
    throw InvalidArgument("index {} is out of range for a list of {} elements", index, list.elements.size());
  }
}

/// Makes the list that is input 0 the first output, and gives it to be changed. Take an element to store in it
/// first, so that a list that is put into itself is seen to be shared.
TensorList& pass_list_on(KernelContext& c, DType dtype) {
  c.set_output(0, take_list(c, 0));
  auto& list = object_of<TensorList>(c.output(0));
  check_dtype(list.dtype, dtype);
  return list;
}

Kernel empty_kernel(const Attrs& attrs) {
  return [dtype = attrs.get<DType>("element_dtype")](KernelContext& c) {
    TensorList list(dtype, spelled_shape(c.input(0)));
    list.max_size = c.input(1).as_index();
    c.set_output(0, list_handle(std::move(list)));
  };
}

Kernel reserve_kernel(const Attrs& attrs) {
  return [dtype = attrs.get<DType>("element_dtype")](KernelContext& c) {
    const int64_t count = c.input(1).as_index();
    if (count < 0) throw InvalidArgument("num_elements {} must not be negative", count);
    TensorList list(dtype, spelled_shape(c.input(0)));
    list.elements.resize(count);
    c.set_output(0, list_handle(std::move(list)));
  };
}

void from_tensor_kernel(KernelContext& c) {
  TensorList list(c.input(0).dtype(), spelled_shape(c.input(1)));
  const Tensor stack = c.take_input(0);
  const Shape row = row_shape(stack.shape());
  list.elements.reserve(stack.shape()[0]);
  for (int64_t i = 0; i < stack.shape()[0]; ++i) list.elements.push_back(stack.view(i * row.size(), row));
  c.set_output(0, list_handle(std::move(list)));
}

void stack_kernel(KernelContext& c) {
  const TensorList& list = input_list(c, c.output_dtype(0));
  const int64_t count = std::ssize(list.elements);
  if (const int64_t expected = c.output_shape(0)[0]; expected != unknown && expected != count) {
    throw InvalidArgument("the list has {} elements, but num_elements is {}", count, expected);
  }
  const Shape row = common_shape(list, row_shape(c.output_shape(0)));
  Tensor& stack = c.allocate_output(0, with_axis(row, 0, count));
  c.pool().for_ranges(count, row.size(), [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) store_row(read_element(list, i, row), stack, i);
  });
}

void get_item_kernel(KernelContext& c) {
  const TensorList& list = input_list(c, c.output_dtype(0));
  const int64_t index = c.input(1).as_index();
  check_index(index, list);
  c.set_output(0, read_element(list, index, c.output_shape(0)));
}

Kernel set_item_kernel(const Attrs& attrs) {
  return [grows = attrs.get<bool>("resize_if_index_out_of_bounds")](KernelContext& c) {
    const int64_t index = c.input(1).as_index();
    Tensor element = c.take_input(2);
    TensorList& list = pass_list_on(c, element.dtype());
    check_fits(element.shape(), list.element_shape);
    if (grows && index >= std::ssize(list.elements)) list.elements.resize(index + 1);
    check_index(index, list);
    list.elements[index] = std::move(element);
  };
}

void push_back_kernel(KernelContext& c) {
  Tensor element = c.take_input(1);
  TensorList& list = pass_list_on(c, element.dtype());
  check_fits(element.shape(), list.element_shape);
  if (list.max_size != unknown && std::ssize(list.elements) >= list.max_size) {
    throw InvalidArgument("the list is full, since its max_num_elements is {}", list.max_size);
  }
  list.elements.push_back(std::move(element));
}

void pop_back_kernel(KernelContext& c) {
  TensorList& list = pass_list_on(c, c.output_dtype(1));
  if (list.elements.empty()) throw InvalidArgument("cannot pop from an empty list");
  c.set_output(1, read_element(list, std::ssize(list.elements) - 1, c.output_shape(1)));
  list.elements.pop_back();
}

void length_kernel(KernelContext& c) {
  c.output(0).values<int32_t>()[0] = static_cast<int32_t>(c.object<TensorList>(0).elements.size());
}

void element_shape_kernel(KernelContext& c) {
  const Shape& element = c.object<TensorList>(0).element_shape;
  const DType dtype = c.output_dtype(0);
  c.set_output(0, element.has_rank() ? Tensor::from_indices(dtype, element.dims(), {element.rank()})
                                     : Tensor::from_indices(dtype, Dims{unknown}, {}));
}

// The gradient of a list is a list of its elements' gradients.

AnyOperand sizes_of_row(const AnyOperand& stack) { return slice(shape(stack), {1}, {-1}); }

void from_tensor_gradient(GradientContext& g) {
  const AnyOperand& stack = g.input(0);
  g.set(0, tensor_list_stack<Any>(g.upstream(), sizes_of_row(stack),
                                  {.element_dtype = stack.dtype(), .num_elements = stack.shape()[0]}));
}

void stack_gradient(GradientContext& g) { g.set(0, tensor_list_from_tensor(g.upstream(), sizes_of_row(g.upstream()))); }

void get_item_gradient(GradientContext& g) {
  const AnyOperand& list = g.input(0);
  const AnyOperand zeros = tensor_list_reserve(tensor_list_element_shape<int32_t>(list), tensor_list_length(list),
                                               {.element_dtype = g.output().dtype()});
  g.set(0, tensor_list_set_item(zeros, g.input(1), g.upstream()));
}

void set_item_gradient(GradientContext& g) {
  const AnyOperand& item = g.input(2);
  g.set(2, tensor_list_get_item<Any>(g.upstream(), g.input(1), shape(item), {.element_dtype = item.dtype()}));
  if (!g.needs(0)) return;
  AnyOperand rest = tensor_list_set_item(g.upstream(), g.input(1), zeros_like(item));
  if (g.attr<bool>("resize_if_index_out_of_bounds")) {
    // Cuts off what the list grew by, which needs its elements to have one shape.
    const AnyOperand all = tensor_list_stack<Any>(rest, shape(item), {.element_dtype = item.dtype()});
    rest = tensor_list_from_tensor(all[{Slice{.stop = tensor_list_length(g.input(0))}}], shape(item));
  }
  g.set(0, rest);
}

void push_back_gradient(GradientContext& g) {
  const AnyOperand& item = g.input(1);
  const auto [rest, last] = tensor_list_pop_back<Any>(g.upstream(), shape(item), {.element_dtype = item.dtype()});
  g.set(0, rest);
  g.set(1, last);
}

}  // namespace

OpTable list_ops() {
  return {
      {.name = "EmptyTensorList", .shape = new_list_rule, .kernel = empty_kernel, .gradient = no_gradient},
      {.name = "TensorListReserve", .shape = new_list_rule, .kernel = reserve_kernel, .gradient = no_gradient},
      {.name = "TensorListFromTensor",
       .shape = from_tensor_rule,
       .kernel = plain_kernel(from_tensor_kernel),
       .gradient = from_tensor_gradient},
      {.name = "TensorListStack",
       .shape = stack_rule,
       .kernel = plain_kernel(stack_kernel),
       .gradient = stack_gradient},
      {.name = "TensorListGetItem",
       .shape = [](ShapeContext& c) { c.set_output(0, merge(declared_element(c), c.shape_value(2))); },
       .kernel = plain_kernel(get_item_kernel),
       .gradient = get_item_gradient},
      {.name = "TensorListSetItem", .shape = store_rule, .kernel = set_item_kernel, .gradient = set_item_gradient},
      {.name = "TensorListPushBack",
       .shape = store_rule,
       .kernel = plain_kernel(push_back_kernel),
       .gradient = push_back_gradient},
      {.name = "TensorListPopBack",
       .shape = pop_back_rule,
       .kernel = plain_kernel(pop_back_kernel),
       .gradient = [](GradientContext& g) { g.set(0, tensor_list_push_back(g.upstream(0), g.upstream(1))); }},
      {.name = "TensorListLength",
       .shape = [](ShapeContext& c) { c.set_output(0, {}); },
       .kernel = plain_kernel(length_kernel),
       .gradient = no_gradient},
      {.name = "TensorListElementShape",
       .shape = element_shape_rule,
       .kernel = plain_kernel(element_shape_kernel),
       .gradient = no_gradient},
  };
}

}  // namespace runnel
