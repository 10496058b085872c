#include <atomic>
#include <optional>
#include <utility>

#include "runnel/c_api/handles.h"
#include "runnel/c_api/run_strings.h"
#include "runnel/c_api/string_layout.h"
#include "runnel/tensor/spare_strings.h"

struct TF_Tensor {
  const runnel::Shape& shape() const { return string_shape ? *string_shape : value.shape(); }

  /// For strings it is a vector of the bytes that encode them.
  runnel::Tensor value;
  size_t byte_size = 0;
  std::optional<runnel::Shape> string_shape;
};

namespace runnel {
namespace {

/// How a tensor that a client asks for is stored.
struct Storage {
  /// Throws unless `length` bytes can hold such a tensor.
  Storage(TF_DataType type, const int64_t* dims, int rank, size_t length)
      : dtype(dtype_from_number(type)), shape(checked_span(dims, rank, "dims")), length(length) {
    const size_t needed = checked_byte_size(dtype, shape);
    if (dtype == DType::string) {
      check_string_room(length, shape.size());
      dtype = DType::uint8;
      string_shape = std::exchange(shape, {static_cast<int64_t>(length)});
    } else if (!is_plain(dtype) || length < needed) {
      throw InvalidArgument("{} bytes cannot make a tensor of {} with shape {}", length, dtype, shape);
    }
  }

  TF_Tensor* new_handle(Tensor value) const { return new TF_Tensor{std::move(value), length, string_shape}; }

  DType dtype;
  Shape shape;
  size_t length;
  std::optional<Shape> string_shape;
};

}  // namespace

Tensor to_tensor(const TF_Tensor& tensor) {
  return tensor.string_shape ? decode_strings(tensor.value.bytes(), *tensor.string_shape, ThreadPool::serial())
                             : tensor.value;
}

Tensor FedStrings::copy(size_t feed, const TF_Tensor& strings, ThreadPool& pool) {
  if (feed >= kept_.size()) kept_.resize(feed + 1);
  Tensor whole = std::exchange(kept_[feed], {});
  const Shape& shape = strings.shape();
  const bool is_reused = whole.valid() && whole.is_unique() && whole.size() >= shape.size();
  Tensor result = decode_strings(strings.value.bytes(), shape, pool, is_reused ? whole.view(0, shape) : Tensor());
  if (!is_reused) whole = result;
  std::atomic<size_t> bytes = whole.byte_size();
  pool.for_ranges(whole.size(), 4, [&](int64_t first, int64_t last) {
    size_t capacity = 0;
    for (const std::string& text : whole.values<std::string>().subspan(first, last - first))
      capacity += text.capacity();
    bytes += capacity;
  });
  // One that has become much too long would be counted again and again.
  if (bytes <= max_spare_string_bytes && whole.size() <= 4 * shape.size()) kept_[feed] = std::move(whole);
  return result;
}

TF_Tensor* new_tensor_handle(Tensor&& tensor) { return new_result_handle(std::move(tensor), ThreadPool::serial()); }

TF_Tensor* new_result_handle(Tensor&& tensor, ThreadPool& pool) {
  auto handle = std::make_unique<TF_Tensor>();
  if (tensor.dtype() == DType::string) handle->string_shape = tensor.shape();
  handle->value = handle->string_shape ? encode_strings(tensor.values<std::string>(), pool) : std::move(tensor);
  if (is_plain(handle->value.dtype())) handle->byte_size = handle->value.byte_size();
  return handle.release();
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
  return with_status(nullptr, [&] {
    const Storage storage(type, dims, num_dims, length);
    // The caller may write all the bytes that it asked for, even those that the shape does not need.
    const size_t width = size_of(storage.dtype);
    Tensor block(storage.dtype, {static_cast<int64_t>(length / width + (length % width != 0))});
    if (storage.string_shape) initialize_strings(block.bytes(), storage.string_shape->size());
    return storage.new_handle(block.view(0, storage.shape));
  });
}

TF_Tensor* TF_NewTensor(TF_DataType type, const int64_t* dims, int num_dims, void* data, size_t length,
                        void (*deallocator)(void* data, size_t length, void* argument), void* argument) {
  return with_status(nullptr, [&] {
    // However this function ends, the last copy of this pointer gives the memory back.
    const std::shared_ptr<void> memory(data, [=](void*) {
      if (deallocator) deallocator(data, length, argument);
    });
    const Storage storage(type, dims, num_dims, length);
    const Tensor value = Tensor::wrap(storage.dtype, storage.shape, data, [memory] {});
    if (reinterpret_cast<uintptr_t>(data) % size_of(storage.dtype) != 0) return new_tensor_handle(value.copy());
    return storage.new_handle(value);
  });
}

void TF_DeleteTensor(TF_Tensor* tensor) {
  // Strings in the caller's own memory are the caller's to free.
  if (tensor && tensor->string_shape && !tensor->value.is_borrowed()) {
    release_strings(tensor->value, tensor->string_shape->size());
  }
  delete tensor;
}

TF_DataType TF_TensorType(const TF_Tensor* tensor) {
  return tensor->string_shape ? TF_STRING : to_data_type(tensor->value.dtype());
}

int TF_NumDims(const TF_Tensor* tensor) { return tensor->shape().rank(); }

int64_t TF_Dim(const TF_Tensor* tensor, int axis) {
  return axis >= 0 && axis < TF_NumDims(tensor) ? tensor->shape()[axis] : unknown;
}

int64_t TF_TensorElementCount(const TF_Tensor* tensor) { return tensor->shape().size(); }
size_t TF_TensorByteSize(const TF_Tensor* tensor) { return tensor->byte_size; }

void* TF_TensorData(const TF_Tensor* tensor) {
  return is_plain(tensor->value.dtype()) ? const_cast<void*>(tensor->value.data()) : nullptr;
}

TF_Tensor* TF_TensorMaybeMove(TF_Tensor* tensor) { return tensor->value.is_unique() ? tensor : nullptr; }

void TF_TensorBitcastFrom(const TF_Tensor* from, TF_DataType type, TF_Tensor* to, const int64_t* dims, int rank,
                          TF_Status* status) {
  with_status(status, [&] {
    if (not_null(from, "the source").string_shape || not_null(to, "the target").string_shape) {
      throw InvalidArgument("strings cannot be bitcast");
    }
    const Shape shape(checked_span(dims, rank, "dims"));
    *to = {from->value.reinterpreted(dtype_from_number(type), shape), from->value.byte_size()};
  });
}
