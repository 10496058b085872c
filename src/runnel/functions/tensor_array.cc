#include "runnel/functions/tensor_array.h"

#include "runnel/functions/composing.h"
#include "runnel/graph/call.h"

namespace runnel::detail {
namespace {

/// Integers of either width as an operand of `dtype`.
AnyOperand integers_in(Scope scope, const Literal& values, DType dtype = DType::int32) {
  const bool is_operand = values.kind() == Literal::Kind::operand;
  if (!is_operand || values.operand().dtype() == dtype || !Indices::dtypes.contains(values.operand().dtype())) {
    return to_operand(values, dtype, &scope.environment());
  }
  return apply_op("Cast", {values.operand()}, {{"DstT", dtype}}).outputs[0];
}

/// A partial shape as the list ops spell it.
AnyOperand spelled(Scope scope, const Shape& shape) {
  return integers_in(scope, shape.has_rank() ? Literal(shape) : Literal(unknown));
}

AnyOperand any_shape(const UntypedArray& array) { return spelled(array.handle.scope(), Shape::unknown_rank()); }

AnyOperand elements_for(const UntypedArray& array, const Literal& values) {
  return to_operand(values, array.dtype, &array.handle.environment());
}

Operands list_op(std::string_view name, DType dtype, std::initializer_list<AnyOperand> inputs, Attrs attrs = {}) {
  if (dtype == DType::invalid) throw InvalidArgument("a TensorArray of Any elements must be given their dtype");
  attrs.set("element_dtype", dtype);
  return apply_op(name, inputs, std::move(attrs)).outputs;
}

UntypedArray array_from(std::string_view name, DType dtype, std::initializer_list<AnyOperand> inputs,
                        Attrs attrs = {}) {
  return {list_op(name, dtype, inputs, std::move(attrs))[0].as<Variant>(), dtype};
}

Shape checked_row_shape(const AnyOperand& tensor) {
  if (tensor.shape().is_scalar()) throw InvalidArgument("a scalar has no first axis to make a TensorArray from");
  return row_shape(tensor);
}

}  // namespace

UntypedArray UntypedArray::reserve(Scope scope, const Literal& size, const Literal& element_shape, DType dtype) {
  return array_from("TensorListReserve", dtype, {integers_in(scope, element_shape), integers_in(scope, size)});
}

UntypedArray UntypedArray::reserve(Scope scope, const Literal& size, const Shape& element_shape, DType dtype) {
  return reserve(scope, size, Literal(spelled(scope, element_shape)), dtype);
}

UntypedArray UntypedArray::empty(Scope scope, const Shape& element_shape, int64_t max_size, DType dtype) {
  return array_from("EmptyTensorList", dtype, {spelled(scope, element_shape), integers_in(scope, max_size)});
}

UntypedArray UntypedArray::unstack(const AnyOperand& tensor) {
  return array_from("TensorListFromTensor", tensor.dtype(),
                    {tensor, spelled(tensor.scope(), checked_row_shape(tensor))});
}

UntypedArray UntypedArray::split(const AnyOperand& tensor, const Literal& lengths) {
  const Scope scope = tensor.scope();
  const AnyOperand piece = spelled(scope, concatenate({unknown}, checked_row_shape(tensor)));
  return array_from("TensorListSplit", tensor.dtype(), {tensor, piece, integers_in(scope, lengths, DType::int64)});
}

AnyOperand UntypedArray::size() const { return apply_op("TensorListLength", {handle}).outputs[0]; }

AnyOperand UntypedArray::read(const Literal& index) const {
  return list_op("TensorListGetItem", dtype, {handle, integers_in(handle.scope(), index), any_shape(*this)})[0];
}

AnyOperand UntypedArray::gather(const Literal& indices) const {
  return list_op("TensorListGather", dtype, {handle, integers_in(handle.scope(), indices), any_shape(*this)})[0];
}

AnyOperand UntypedArray::stack(int64_t size) const {
  return list_op("TensorListStack", dtype, {handle, any_shape(*this)}, {{"num_elements", size}})[0];
}

AnyOperand UntypedArray::concat() const { return list_op("TensorListConcat", dtype, {handle})[0]; }

UntypedArray UntypedArray::write(const Literal& index, const Literal& value, bool grows) const {
  return array_from("TensorListSetItem", dtype,
                    {handle, integers_in(handle.scope(), index), elements_for(*this, value)},
                    {{"resize_if_index_out_of_bounds", grows}});
}

UntypedArray UntypedArray::scatter(const Literal& indices, const Literal& rows) const {
  return array_from("TensorListScatterIntoExistingList", dtype,
                    {handle, elements_for(*this, rows), integers_in(handle.scope(), indices)});
}

UntypedArray UntypedArray::resize(const Literal& size) const {
  return {apply_op("TensorListResize", {handle, integers_in(handle.scope(), size)}).outputs[0].as<Variant>(), dtype};
}

UntypedArray UntypedArray::push(const Literal& value) const {
  return array_from("TensorListPushBack", dtype, {handle, elements_for(*this, value)});
}

std::pair<UntypedArray, AnyOperand> UntypedArray::pop() const {
  const Operands parts = list_op("TensorListPopBack", dtype, {handle, any_shape(*this)});
  return {{parts[0].as<Variant>(), dtype}, parts[1]};
}

}  // namespace runnel::detail
