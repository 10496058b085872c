#include <algorithm>
#include <utility>

#include "runnel/c_api/handles.h"

struct TF_Tensor {
  /// For strings it is the bytes of the `TF_TString`s, which make one more axis.
  runnel::Tensor value;
  size_t byte_size = 0;
  bool holds_strings = false;

  std::span<TF_TString> strings() const {
    return {static_cast<TF_TString*>(const_cast<void*>(value.data())), value.size() / sizeof(TF_TString)};
  }
};

namespace runnel {
namespace {

/// The type and shape of a `TF_Tensor`'s value. Throws unless `length` bytes can hold it.
TensorSpec stored_spec(TF_DataType type, std::span<const int64_t> dims, size_t length) {
  TensorSpec spec{dtype_from_number(type), Shape(dims)};
  if (type == TF_STRING) spec = {DType::uint8, concatenate(spec.shape, {sizeof(TF_TString)})};
  if (!is_plain(spec.dtype) || length < checked_byte_size(spec.dtype, spec.shape)) {
    throw InvalidArgument("{} bytes cannot make the tensor", length);
  }
  return spec;
}

TF_Tensor* allocate(TF_DataType type, std::span<const int64_t> dims, size_t length) {
  const auto [dtype, shape] = stored_spec(type, dims, length);
  // The caller may write all the bytes that it asked for, even those that the shape does not need.
  const Tensor block(dtype, {static_cast<int64_t>(length / size_of(dtype) + (length % size_of(dtype) != 0))});
  auto* tensor = new TF_Tensor{block.view(0, shape), length, type == TF_STRING};
  if (tensor->holds_strings) std::ranges::for_each(tensor->strings(), [](TF_TString& s) { TF_StringInit(&s); });
  return tensor;
}

TF_Tensor* new_string_handle(const Tensor& strings) {
  std::unique_ptr<TF_Tensor, decltype(&TF_DeleteTensor)> tensor(
      allocate(TF_STRING, strings.shape().dims(), strings.size() * sizeof(TF_TString)), TF_DeleteTensor);
  TF_TString* next = tensor->strings().data();
  for (const std::string& text : strings.values<std::string>()) {
    TF_StringCopy(next, text.data(), text.size());
    if (TF_StringGetSize(next++) != text.size()) throw std::bad_alloc();
  }
  return tensor.release();
}

}  // namespace

Tensor to_tensor(const TF_Tensor& tensor) {
  if (!tensor.holds_strings) return tensor.value;
  Tensor strings(DType::string, tensor.value.shape().slice(0, TF_NumDims(&tensor)));
  std::ranges::transform(tensor.strings(), strings.values<std::string>().begin(), [](const TF_TString& text) {
    return std::string_view(TF_StringGetDataPointer(&text), TF_StringGetSize(&text));
  });
  return strings;
}

TF_Tensor* new_tensor_handle(Tensor&& tensor) {
  if (tensor.dtype() == DType::string) return new_string_handle(tensor);
  const size_t byte_size = is_plain(tensor.dtype()) ? tensor.byte_size() : 0;
  return new TF_Tensor{std::move(tensor), byte_size};
}

}  // namespace runnel

using namespace runnel;

size_t TF_DataTypeSize(TF_DataType type) {
  return with_status(nullptr, [&] {
    const DType dtype = dtype_from_number(type);
    return is_plain(dtype) ? size_of(dtype) : 0;
  });
}

TF_Tensor* TF_AllocateTensor(TF_DataType type, const int64_t* dims, int num_dims, size_t length) {
  return with_status(nullptr, [&] { return allocate(type, checked_span(dims, num_dims, "dims"), length); });
}

TF_Tensor* TF_NewTensor(TF_DataType type, const int64_t* dims, int num_dims, void* data, size_t length,
                        void (*deallocator)(void* data, size_t length, void* argument), void* argument) {
  return with_status(nullptr, [&] {
    // However this function ends, the last copy of this pointer gives the memory back.
    const std::shared_ptr<void> memory(data, [=](void*) {
      if (deallocator) deallocator(data, length, argument);
    });
    const auto [dtype, shape] = stored_spec(type, checked_span(dims, num_dims, "dims"), length);
    const Tensor value = Tensor::wrap(dtype, shape, data, [memory] {});
    if (reinterpret_cast<uintptr_t>(data) % size_of(dtype) != 0) return new_tensor_handle(value.copy());
    return new TF_Tensor{value, length, type == TF_STRING};
  });
}

void TF_DeleteTensor(TF_Tensor* tensor) {
  // Strings in the caller's own memory are the caller's to free.
  if (tensor && tensor->holds_strings && !tensor->value.is_borrowed()) {
    for (TF_TString& string : tensor->strings()) TF_StringDealloc(&string);
  }
  delete tensor;
}

TF_DataType TF_TensorType(const TF_Tensor* tensor) {
  return tensor->holds_strings ? TF_STRING : static_cast<TF_DataType>(tensor->value.dtype());
}

int TF_NumDims(const TF_Tensor* tensor) { return tensor->value.rank() - (tensor->holds_strings ? 1 : 0); }

int64_t TF_Dim(const TF_Tensor* tensor, int axis) {
  return axis >= 0 && axis < TF_NumDims(tensor) ? tensor->value.shape()[axis] : unknown;
}

int64_t TF_TensorElementCount(const TF_Tensor* tensor) {
  return tensor->holds_strings ? std::ssize(tensor->strings()) : tensor->value.size();
}

size_t TF_TensorByteSize(const TF_Tensor* tensor) { return tensor->byte_size; }

void* TF_TensorData(const TF_Tensor* tensor) {
  return is_plain(tensor->value.dtype()) ? const_cast<void*>(tensor->value.data()) : nullptr;
}

TF_Tensor* TF_TensorMaybeMove(TF_Tensor* tensor) { return tensor->value.is_unique() ? tensor : nullptr; }

void TF_TensorBitcastFrom(const TF_Tensor* from, TF_DataType type, TF_Tensor* to, const int64_t* dims, int rank,
                          TF_Status* status) {
  with_status(status, [&] {
    const Tensor& value = not_null(from, "the source").value;
    const DType dtype = dtype_from_number(type);
    const Shape shape(checked_span(dims, rank, "dims"));
    if (from->holds_strings || not_null(to, "the target").holds_strings)
      throw InvalidArgument("strings cannot be bitcast");
    *to = {value.reinterpreted(dtype, shape), value.byte_size()};
  });
}
