#include "runnel/ops/containers/tensor_list.h"

namespace runnel {

Tensor list_handle(TensorList list) { return scalar(Variant{std::make_shared<TensorList>(std::move(list))}); }

Tensor take_list(KernelContext& c, int input) {
  Tensor handle = c.take_input(input);
  const auto& list = object_of<TensorList>(handle);
  if (handle.rank() == 0 && handle.is_unique() && handle.item<Variant>().object.use_count() == 1) return handle;
  return list_handle(list);
}

Tensor make_zeros_like(const Tensor& tensor) {
  if (!tensor.valid()) return {};
  Tensor zeros = Tensor::zeros(tensor.dtype(), tensor.shape());
  if (tensor.dtype() != DType::variant) return zeros;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (!tensor.values<Variant>()[i].object) continue;
    auto list = std::make_shared<TensorList>(object_of<TensorList>(tensor.view(i, {})));
    for (Tensor& element : list->elements) element = make_zeros_like(element);
    zeros.values<Variant>()[i].object = std::move(list);
  }
  return zeros;
}

void store_row(const Tensor& row, Tensor& stack, int64_t index) {
  copy_elements(row.dtype(), row.data(), stack.bytes().data() + index * row.byte_size(), row.size());
}

}  // namespace runnel
