#include "runnel/compiler/traced_list.h"

#include <algorithm>
#include <array>

#include "runnel/compiler/rewriting.h"
#include "runnel/ops/containers/tensor_list.h"

namespace runnel {
namespace {

// Each change to a shared list copies it, and each sum of lists walks them.
constexpr int64_t max_elements = 1024;

void require(bool condition) {
  if (!condition) throw Unimplemented("this use of a list cannot be traced");
}

View unset() { return {no_array, Shape::unknown_rank()}; }

class ListTracer {
 public:
  using Outputs = std::vector<TracedValue>;

  ListTracer(const Instruction& instruction, std::span<TracedValue> inputs, Trace& trace)
      : attrs_(instruction.op->attrs()), inputs_(inputs), trace_(trace), writer_(trace, trace.tasks, &instruction) {}

  Outputs empty() {
    const TracedValue result = new_list(0, 0);
    result.list->max_size = index(1);
    return {result};
  }

  Outputs reserve() { return {new_list(0, index(1))}; }

  Outputs from_tensor() {
    const View& stack = array(0);
    require(stack.shape.rank() > 0);
    TracedValue result = new_list(1, stack.shape[0]);
    const Shape row = Dims(std::span(stack.shape.dims()).subspan(1));
    require(row.compatible_with(result.list->element_shape));
    int64_t first = 0;
    for (View& element : result.list->elements) {
      element = {writer_.slice(stack.array, {first, first + row.size()}), row};
      first += row.size();
    }
    return {result};
  }

  Outputs stack() {
    const TracedList& list = typed_list();
    const int64_t count = std::ssize(list.elements);
    const int64_t expected = attrs_.get<int64_t>("num_elements");
    require(count > 0 && (expected == unknown || expected == count));
    const Shape row = common_shape(list, spelled_shape(1));
    const Shape shape = concatenate({count}, row);
    checked_byte_size(list.dtype, shape);
    std::vector<ArrayId> rows;
    for (const View& element : list.elements) rows.push_back(read(list, element, row).array);
    return {{{writer_.concat(std::move(rows)), shape}}};
  }

  Outputs get_item() {
    const TracedList& list = typed_list();
    return {{read(list, list.elements[position(list)], spelled_shape(2))}};
  }

  Outputs set_item() {
    TracedList& list = changed_list();
    list.elements[position(list)] = element_for(list, 2);
    return {inputs_[0]};
  }

  Outputs push_back() {
    TracedList& list = changed_list();
    require(std::ssize(list.elements) <
            std::min(max_elements, list.max_size == unknown ? max_elements : list.max_size));
    list.elements.push_back(element_for(list, 1));
    return {inputs_[0]};
  }

  Outputs pop_back() {
    TracedList& list = changed_list();
    require(!list.elements.empty());
    const View last = read(list, list.elements.back(), spelled_shape(1));
    list.elements.pop_back();
    return {inputs_[0], {last}};
  }

  Outputs length() { return {{trace_.add_constant(scalar(static_cast<int32_t>(list_at(0).elements.size())))}}; }

  Outputs element_shape() {
    const Shape& shape = list_at(0).element_shape;
    require(shape.has_rank());
    return {{trace_.add_constant(Tensor::from_indices(attrs_.get<DType>("shape_type"), shape.dims(), {shape.rank()}))}};
  }

  Outputs zeros_like() {
    auto zeros = std::make_shared<TracedList>(list_at(0));
    for (View& element : zeros->elements) element.array = no_array;
    return {{.list = zeros}};
  }

  Outputs add() {
    auto sum = std::make_shared<TracedList>(list_at(0));
    sum->max_size = unknown;
    for (size_t input = 1; input < inputs_.size(); ++input) {
      const TracedList& more = list_at(input);
      require(more.dtype == sum->dtype && more.elements.size() == sum->elements.size() && floats.contains(more.dtype));
      sum->element_shape = merge(sum->element_shape, more.element_shape);
      for (size_t i = 0; i < more.elements.size(); ++i) add_to(sum->elements[i], more.elements[i]);
    }
    return {{.list = sum}};
  }

 private:
  const View& array(size_t input) const {
    require(inputs_[input].view.array != no_array);
    return inputs_[input].view;
  }

  Tensor constant(size_t input) const {
    const Array& source = trace_.arrays[array(input).array];
    require(source.source == Array::Source::constant);
    return source.constant.reshaped(array(input).shape);
  }

  int64_t index(size_t input) const {
    require(array(input).shape.is_scalar());
    return constant(input).as_index();
  }

  Shape spelled_shape(size_t input) const {
    const int rank = array(input).shape.rank();
    require(rank == 1 || index(input) == unknown);
    return rank == 0 ? Shape::unknown_rank() : constant(input).as_indices();
  }

  size_t position(const TracedList& list) const {
    require(index(1) >= 0 && index(1) < std::ssize(list.elements));
    return index(1);
  }

  TracedValue new_list(size_t shape_input, int64_t size) const {
    const auto dtype = attrs_.get<DType>("element_dtype");
    require(size >= 0 && size <= max_elements && is_plain(dtype));
    return {.list = std::make_shared<TracedList>(dtype, spelled_shape(shape_input), std::vector(size, unset()))};
  }

  const TracedList& list_at(size_t input) const {
    require(inputs_[input].list != nullptr);
    return *inputs_[input].list;
  }

  const TracedList& typed_list() const {
    require(list_at(0).dtype == attrs_.get<DType>("element_dtype"));
    return list_at(0);
  }

  TracedList& changed_list() {
    const TracedList& list = typed_list();
    if (inputs_[0].list.use_count() > 1) inputs_[0].list = std::make_shared<TracedList>(list);
    return *inputs_[0].list;
  }

  const View& element_for(const TracedList& list, size_t input) const {
    require(array(input).shape.compatible_with(list.element_shape));
    return array(input);
  }

  static Shape common_shape(const TracedList& list, const Shape& hint) {
    Shape common = merge(hint, list.element_shape);
    if (common.is_known()) return common;
    for (const View& element : list.elements) common = merge(common, element.shape);
    require(common.is_known());
    return common;
  }

  View read(const TracedList& list, const View& element, const Shape& expected) {
    require(element.shape.compatible_with(expected));
    if (element.array != no_array) return element;
    const Shape shape = element.shape.is_known() ? element.shape : common_shape(list, expected);
    checked_byte_size(list.dtype, shape);
    const ArrayId zero = trace_.add_constant(Tensor::zeros(list.dtype, {})).array;
    return {writer_.add(Copy{list.dtype, shape, {0, Dims(shape.rank())}}, {zero}, list.dtype, shape.size()), shape};
  }

  void add_to(View& sum, const View& term) {
    if (!term.shape.has_rank()) return;
    sum.shape = merge(sum.shape, term.shape);
    if (term.array != no_array) sum.array = sum.array == no_array ? term.array : writer_.sum({sum.array, term.array});
  }

  const Attrs& attrs_;
  std::span<TracedValue> inputs_;
  Trace& trace_;
  TaskWriter writer_;
};

std::shared_ptr<TracedList> unfold(const TensorList& folded, Trace& trace) {
  require(is_plain(folded.dtype) && std::ssize(folded.elements) <= max_elements);
  auto list = std::make_shared<TracedList>(folded.dtype, folded.element_shape);
  list->max_size = folded.max_size;
  for (const Tensor& element : folded.elements) {
    list->elements.push_back(element.valid() ? trace.add_constant(element) : unset());
  }
  return list;
}

void unfold_if_constant_list(TracedValue& value, Trace& trace, UnfoldedLists& unfolded) {
  const ArrayId array = value.view.array;
  if (array == no_array || trace.arrays[array].constant.dtype() != DType::variant) return;
  require(value.view.shape.is_scalar());
  std::shared_ptr<TracedList>& list = unfolded[array];
  if (!list) list = unfold(object_of<TensorList>(trace.arrays[array].constant), trace);
  value = {.list = list};
}

using Rule = ListTracer::Outputs (ListTracer::*)();

Rule rule_for(const Instruction& instruction) {
  static constexpr std::array<std::pair<std::string_view, Rule>, 12> rules{{
      {"EmptyTensorList", &ListTracer::empty},
      {"TensorListReserve", &ListTracer::reserve},
      {"TensorListFromTensor", &ListTracer::from_tensor},
      {"TensorListStack", &ListTracer::stack},
      {"TensorListGetItem", &ListTracer::get_item},
      {"TensorListSetItem", &ListTracer::set_item},
      {"TensorListPushBack", &ListTracer::push_back},
      {"TensorListPopBack", &ListTracer::pop_back},
      {"TensorListLength", &ListTracer::length},
      {"TensorListElementShape", &ListTracer::element_shape},
      {"ZerosLike", &ListTracer::zeros_like},
      {"AddN", &ListTracer::add},
  }};
  const auto* found = std::ranges::find(rules, instruction.source->name(), &std::pair<std::string_view, Rule>::first);
  return found == rules.end() ? nullptr : found->second;
}

}  // namespace

bool is_list_op(const Instruction& instruction) {
  if (instruction.kind != Instruction::Kind::op) return false;
  const auto has_variant = [](std::span<const ArgType> types) {
    return std::ranges::count(types, DType::variant, &ArgType::dtype) > 0;
  };
  return (has_variant(instruction.op->input_types()) || has_variant(instruction.op->output_types())) &&
         rule_for(instruction) != nullptr;
}

std::vector<TracedValue> trace_list_op(const Instruction& instruction, std::span<TracedValue> inputs, Trace& trace,
                                       UnfoldedLists& unfolded) {
  for (TracedValue& input : inputs) unfold_if_constant_list(input, trace, unfolded);
  ListTracer tracer(instruction, inputs, trace);
  return (tracer.*rule_for(instruction))();
}

}  // namespace runnel
