// Tensor lists, which loops use to read and collect one tensor on each iteration.

#include <algorithm>

#include "runnel/api/core.h"
#include "runnel/api/math.h"
#include "runnel/autodiff/gradient_sum.h"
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

void gather_rule(ShapeContext& c) {
  c.set_output(0, concatenate(c.with_rank(1, 1, "indices"), merge(declared_element(c), c.shape_value(2))));
}

/// Checks that one input has a row for each element of another, a vector, and gives the shape of a row.
Shape row_for_each(const ShapeContext& c, int stack_input, int vector_input, std::string_view what) {
  const Shape& stack = c.with_min_rank(stack_input, 1, "the tensor");
  if (const Shape vector = c.with_rank(vector_input, 1, what); !vector.compatible_with({stack[0]})) {
    throw InvalidArgument("the tensor {} needs one row for each of the {} {}", stack, vector[0], what);
  }
  return row_shape(stack);
}

void scatter_rule(ShapeContext& c) {
  if (c.input_count() > 3) c.with_rank(3, 0, "num_elements");
  Shape element = c.shape_value(2);
  check_fits(row_for_each(c, 0, 1, "indices"), element);
  set_list_output(c, std::move(element));
}

void scatter_into_rule(ShapeContext& c) {
  Shape element = declared_element(c);
  check_fits(row_for_each(c, 1, 2, "indices"), element);
  set_list_output(c, std::move(element));
}

void pass_contents_on(ShapeContext& c) { c.set_contents(0, {c.contents(0).begin(), c.contents(0).end()}); }

void resize_rule(ShapeContext& c) {
  c.with_rank(1, 0, "size");
  c.set_output(0, c.with_rank(0, 0, "the list's handle"));
  pass_contents_on(c);
}

/// The shape of one row of the elements that are joined or split along their first axis.
Shape joined_row(const Shape& element) {
  if (element.is_scalar()) throw InvalidArgument("scalar elements can be stacked, but not concatenated or split");
  return row_shape(element);
}

void split_rule(ShapeContext& c) {
  c.with_rank(2, 1, "lengths");
  Shape element = c.shape_value(1);
  check_fits(row_shape(c.with_min_rank(0, 1, "the tensor")), joined_row(element));
  set_list_output(c, std::move(element));
}

void concat_rule(ShapeContext& c) {
  const Shape given = c.input_count() > 1 ? c.shape_value(1) : c.attr<Shape>("element_shape");
  c.set_output(0, concatenate({unknown}, merge(joined_row(declared_element(c)), joined_row(given))));
  c.set_output(1, {unknown});
}

void concat_lists_rule(ShapeContext& c) {
  c.set_output(0, merge(c.shape(0), c.shape(1)));
  if (c.contents(0).empty() || c.contents(1).empty()) return;
  c.set_contents(0, {{c.attr<DType>("element_dtype"), merge(c.contents(0)[0].shape, c.contents(1)[0].shape)}});
}

void push_back_batch_rule(ShapeContext& c) {
  row_for_each(c, 1, 0, "lists");
  c.set_output(0, c.with_rank(0, 1, "lists"));
  pass_contents_on(c);
}

// Kernels.

const TensorList& input_list(const KernelContext& c, DType dtype) {
  const auto& list = c.object<TensorList>(0);
  check_dtype(list.dtype, dtype);
  return list;
}

/// The shape rule has checked that a scalar is -1.
Shape spelled_shape(const Tensor& sizes) { return sizes.rank() == 0 ? Shape::unknown_rank() : sizes.as_indices(); }

/// The one shape that some of the list's elements have, as `hint`, the list and then those that are set tell it.
Shape common_shape(const TensorList& list, std::span<const Tensor> elements, const Shape& hint) {
  Shape common = merge(hint, list.element_shape);
  if (common.is_known()) return common;
  for (const Tensor& element : elements) {
    if (element.valid() && element.shape() != common) common = merge(common, element.shape());
  }
  if (common.is_known()) return common;
  throw InvalidArgument("no element of the list is set, and their shape {} is not fully known. Give element_shape.",
                        common);
}

Tensor read_element(const TensorList& list, int64_t index, const Shape& expected) {
  const Tensor& element = list.elements[index];
  if (!element.valid()) return Tensor::zeros(list.dtype, common_shape(list, list.elements, expected));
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

/// Gives some of the list's elements as the rows of the output.
void give_stacked(KernelContext& c, const TensorList& list, std::span<const Tensor> elements) {
  const Shape row = common_shape(list, elements, row_shape(c.output_shape(0)));
  Tensor& stack = c.allocate_output(0, with_axis(row, 0, std::ssize(elements)));
  c.pool().for_ranges(std::ssize(elements), row.size(), [&](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) {
      if (elements[i].valid()) check_fits(elements[i].shape(), row);
      store_row(elements[i].valid() ? elements[i] : Tensor::zeros(list.dtype, row), stack, i);
    }
  });
}

void stack_kernel(KernelContext& c) {
  const TensorList& list = input_list(c, c.output_dtype(0));
  const int64_t count = std::ssize(list.elements);
  if (const int64_t expected = c.output_shape(0)[0]; expected != unknown && expected != count) {
    throw InvalidArgument("the list has {} elements, but num_elements is {}", count, expected);
  }
  give_stacked(c, list, list.elements);
}

void gather_kernel(KernelContext& c) {
  const TensorList& list = input_list(c, c.output_dtype(0));
  std::vector<Tensor> picked;
  for (const int32_t index : c.input(1).values<int32_t>()) {
    check_index(index, list);
    picked.push_back(list.elements[index]);
  }
  give_stacked(c, list, picked);
}

/// Puts each row of `stack` at its index.
void scatter_rows(const Tensor& stack, const Tensor& indices, bool grows, TensorList& list) {
  const Shape row = row_shape(stack.shape());
  check_fits(row, list.element_shape);
  int64_t next = 0;
  for (const int64_t index : indices.values<int32_t>()) {
    if (grows && index >= std::ssize(list.elements)) list.elements.resize(index + 1);
    check_index(index, list);
    list.elements[index] = stack.view(next++ * row.size(), row);
  }
}

void scatter_kernel(KernelContext& c) {
  const int64_t count = c.input_count() > 3 ? c.input(3).as_index() : unknown;
  if (count < unknown) throw InvalidArgument("num_elements is {}, but must be a size or -1", count);
  TensorList list(c.input(0).dtype(), spelled_shape(c.input(2)));
  if (count != unknown) list.elements.resize(count);
  scatter_rows(c.take_input(0), c.input(1), /*grows=*/count == unknown, list);
  c.set_output(0, list_handle(std::move(list)));
}

void scatter_into_kernel(KernelContext& c) {
  const Tensor stack = c.take_input(1);
  scatter_rows(stack, c.input(2), /*grows=*/true, pass_list_on(c, stack.dtype()));
}

void resize_kernel(KernelContext& c) {
  const int64_t size = c.input(1).as_index();
  if (size < 0) throw InvalidArgument("the size {} must not be negative", size);
  pass_list_on(c, c.object<TensorList>(0).dtype).elements.resize(size);
}

void split_kernel(KernelContext& c) {
  TensorList list(c.input(0).dtype(), spelled_shape(c.input(1)));
  list.elements = split_rows(c.take_input(0), c.input(2).as_indices());
  c.set_output(0, list_handle(std::move(list)));
}

/// The number of rows that all the elements that are set have, if they agree.
int64_t shared_length(const TensorList& list) {
  std::optional<int64_t> length;
  for (const Tensor& element : list.elements) {
    if (element.valid())
      length = length.value_or(element.shape()[0]) == element.shape()[0] ? element.shape()[0] : unknown;
  }
  return length.value_or(unknown);
}

/// The rows of each element. For one that was never set, they are `declared`, else `given`, else like the others'.
Dims element_lengths(const TensorList& list, int64_t declared, const Dims& given) {
  const int64_t shared = shared_length(list);
  Dims lengths;
  for (const Tensor& element : list.elements) {
    const size_t index = lengths.size();
    int64_t length = element.valid() ? element.shape()[0] : declared;
    if (length == unknown) length = index < given.size() ? given[index] : shared;
    if (length < 0)
      throw InvalidArgument("element {} was never set, and its length is unknown. Give leading_dims", index);
    lengths.push_back(length);
  }
  return lengths;
}

Kernel concat_kernel(const Attrs& attrs) {
  return [attribute = attrs.get_or("element_shape", Shape::unknown_rank())](KernelContext& c) {
    const TensorList& list = input_list(c, c.output_dtype(0));
    const bool has_hints = c.input_count() > 1;
    const Shape hint = has_hints ? spelled_shape(c.input(1)) : attribute;
    Shape row = merge(joined_row(hint), joined_row(list.element_shape));
    for (const Tensor& element : list.elements) {
      if (element.valid()) row = merge(row, joined_row(element.shape()));
    }
    if (!row.is_known()) {
      throw InvalidArgument("no element is set, and their rows' shape {} is not fully known. Give element_shape.", row);
    }
    const int64_t declared = list.element_shape[0] != unknown ? list.element_shape[0] : hint[0];
    const Dims lengths = element_lengths(list, declared, has_hints ? c.input(2).as_indices() : Dims());
    std::vector<Tensor> pieces = list.elements;
    int64_t total = 0;
    for (size_t i = 0; i < pieces.size(); ++i) {
      if (!pieces[i].valid()) pieces[i] = Tensor::zeros(list.dtype, with_axis(row, 0, lengths[i]));
      total = add_sizes(total, lengths[i]);
    }
    give_joined(c, pieces, with_axis(row, 0, total));
    c.set_output(1, Tensor::from_indices(DType::int64, lengths, {std::ssize(lengths)}));
  };
}

const TensorList& list_at(const Tensor& lists, int64_t index, DType dtype) {
  const auto& list = object_of<TensorList>(lists.view(index, {}));
  check_dtype(list.dtype, dtype);
  return list;
}

/// Gives a copy of each list of input 0, after `change` has had it and its index.
void give_changed_lists(KernelContext& c, DType dtype, FunctionRef<void(TensorList&, int64_t)> change) {
  for (int64_t i = 0; i < c.output(0).size(); ++i) {
    const auto list = std::make_shared<TensorList>(list_at(c.input(0), i, dtype));
    change(*list, i);
    c.output(0).values<Variant>()[i].object = list;
  }
}

Kernel concat_lists_kernel(const Attrs& attrs) {
  return [dtype = attrs.get<DType>("element_dtype")](KernelContext& c) {
    give_changed_lists(c, dtype, [&](TensorList& list, int64_t index) {
      const TensorList& more = list_at(c.input(1), index, dtype);
      if (more.element_shape != list.element_shape) {
        throw InvalidArgument("cannot join lists of element shapes {} and {}", list.element_shape, more.element_shape);
      }
      list.elements.insert(list.elements.end(), more.elements.begin(), more.elements.end());
    });
  };
}

void push_back_batch_kernel(KernelContext& c) {
  const Tensor stack = c.take_input(1);
  const Shape row = row_shape(stack.shape());
  give_changed_lists(c, stack.dtype(), [&](TensorList& list, int64_t index) {
    check_fits(row, list.element_shape);
    list.elements.push_back(stack.view(index * row.size(), row));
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

/// A list like input 0 with no element set, for an op whose output holds its elements.
AnyOperand unset_like_input(GradientContext& g) {
  const AnyOperand& list = g.input(0);
  return tensor_list_reserve(tensor_list_element_shape<int32_t>(list), tensor_list_length(list),
                             {.element_dtype = g.output().dtype()});
}

/// Undoes a change in the length of input 0.
AnyOperand resized_back(GradientContext& g, const AnyOperand& list) {
  return tensor_list_resize(list, tensor_list_length(g.input(0)));
}

void get_item_gradient(GradientContext& g) {
  g.set_sparse(0, list_item_gradient(g.input(0), g.input(1), g.upstream()));
}

void gather_gradient(GradientContext& g) {
  const auto [indices, groups] = unique(g.input(1));
  const AnyOperand sums = math::unsorted_segment_sum(g.upstream(), groups, size(indices));
  g.set(0, tensor_list_scatter_into_existing_list(unset_like_input(g), sums, indices));
}

AnyOperand gathered_back(GradientContext& g, const AnyOperand& stack, const AnyOperand& indices) {
  return tensor_list_gather<Any>(g.upstream(), indices, sizes_of_row(stack), {.element_dtype = stack.dtype()});
}

void scatter_gradient(GradientContext& g) { g.set(0, gathered_back(g, g.input(0), g.input(1))); }

void scatter_into_gradient(GradientContext& g) {
  if (g.needs(1)) g.set(1, gathered_back(g, g.input(1), g.input(2)));
  if (!g.needs(0)) return;
  g.set(0, resized_back(g, tensor_list_scatter_into_existing_list(g.upstream(), zeros_like(g.input(1)), g.input(2))));
}

void concat_gradient(GradientContext& g) {
  g.set(0, tensor_list_split(g.upstream(), tensor_list_element_shape<int32_t>(g.input(0)), g.output(1)));
}

void split_gradient(GradientContext& g) {
  const AnyOperand& whole = g.input(0);
  const AnyOperand element = pad_v2(sizes_of_row(whole), {{1, 0}}, -1);
  g.set(0, apply_op("TensorListConcatV2", {g.upstream(), element, g.input(2)}, {{"element_dtype", whole.dtype()}})
               .outputs[0]);
}

void set_item_gradient(GradientContext& g) {
  const AnyOperand& item = g.input(2);
  g.set(2, tensor_list_get_item<Any>(g.upstream(), g.input(1), shape(item), {.element_dtype = item.dtype()}));
  if (!g.needs(0)) return;
  const AnyOperand rest = tensor_list_set_item(g.upstream(), g.input(1), zeros_like(item));
  g.set(0, g.attr<bool>("resize_if_index_out_of_bounds") ? resized_back(g, rest) : rest);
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
      {.name = "TensorListGather",
       .shape = gather_rule,
       .kernel = plain_kernel(gather_kernel),
       .gradient = gather_gradient},
      {.name = "TensorListScatter",
       .shape = scatter_rule,
       .kernel = plain_kernel(scatter_kernel),
       .gradient = scatter_gradient},
      {.name = "TensorListScatterV2",
       .shape = scatter_rule,
       .kernel = plain_kernel(scatter_kernel),
       .gradient = scatter_gradient},
      {.name = "TensorListScatterIntoExistingList",
       .shape = scatter_into_rule,
       .kernel = plain_kernel(scatter_into_kernel),
       .gradient = scatter_into_gradient},
      {.name = "TensorListResize",
       .shape = resize_rule,
       .kernel = plain_kernel(resize_kernel),
       .gradient = [](GradientContext& g) { g.set(0, resized_back(g, g.upstream())); }},
      {.name = "TensorListSplit",
       .shape = split_rule,
       .kernel = plain_kernel(split_kernel),
       .gradient = split_gradient},
      {.name = "TensorListConcat", .shape = concat_rule, .kernel = concat_kernel, .gradient = concat_gradient},
      {.name = "TensorListConcatV2", .shape = concat_rule, .kernel = concat_kernel, .gradient = concat_gradient},
      {.name = "TensorListConcatLists", .shape = concat_lists_rule, .kernel = concat_lists_kernel},
      {.name = "TensorListPushBackBatch",
       .shape = push_back_batch_rule,
       .kernel = plain_kernel(push_back_batch_kernel)},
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
