#include "runnel/ops/containers/tensor_list.h"

#include "runnel/ops/containers/summable.h"
#include "runnel/ops/containers/take_container.h"
#include "runnel/ops/data/optional.h"

namespace runnel {
namespace {

/// A copy of a list or an optional, with zeros for its elements.
template <class Container>
Variant zeroed(const Container& original) {
  auto copy = std::make_shared<Container>(original);
  for (Tensor& element : copy->elements) element = make_zeros_like(element);
  return {std::move(copy)};
}

Variant zeros_like_variant(const Tensor& handle) {
  if (const auto* summable = dynamic_cast<const Summable*>(&any_object_of(handle))) return summable->zeros_like();
  const auto* optional = dynamic_cast<const Optional*>(&any_object_of(handle));
  return optional ? zeroed(*optional) : zeroed(object_of<TensorList>(handle));
}

}  // namespace

Tensor list_handle(TensorList list) { return scalar(Variant{std::make_shared<TensorList>(std::move(list))}); }

Tensor take_list(KernelContext& c, int input) { return take_container<TensorList>(c, input); }

Tensor make_zeros_like(const Tensor& tensor) {
  if (!tensor.valid()) return {};
  Tensor zeros = Tensor::zeros(tensor.dtype(), tensor.shape());
  if (tensor.dtype() != DType::variant) return zeros;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (tensor.values<Variant>()[i].object) zeros.values<Variant>()[i] = zeros_like_variant(tensor.view(i, {}));
  }
  return zeros;
}

void store_row(const Tensor& row, Tensor& stack, int64_t index) {
  copy_elements(row.dtype(), row.data(), stack.bytes().data() + index * row.byte_size(), row.size());
}

std::vector<Tensor> split_rows(const Tensor& whole, const Dims& lengths) {
  std::vector<Tensor> pieces;
  int64_t first = 0;
  for (const int64_t length : lengths) {
    if (length < 0 || length > whole.shape()[0] - first) break;
    pieces.push_back(whole.rows(first, first + length));
    first += length;
  }
  if (pieces.size() == lengths.size() && first == whole.shape()[0]) return pieces;
  throw InvalidArgument("the lengths {} must add up to the rows of shape {}", lengths, whole.shape());
}

void give_joined(KernelContext& c, std::span<const Tensor> pieces, const Shape& shape) {
  std::byte* next = c.allocate_output(0, shape).bytes().data();
  for (const Tensor& piece : pieces) {
    if (piece.size() > 0) copy_elements(piece.dtype(), piece.data(), next, piece.size());
    next += piece.byte_size();
  }
}

}  // namespace runnel
