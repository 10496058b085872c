#include "runnel/runtime/dlpack.h"

#include <dlpack/dlpack.h>

#include <algorithm>
#include <array>

#include "runnel/compiler/trace.h"
#include "runnel/runtime/eager.h"
#include "runnel/runtime/engine.h"

namespace runnel {
namespace {

/// DLPack 0.8 added it, and the header may be older.
constexpr uint8_t boolean_code = 6;

std::optional<DLDataType> dlpack_type_of(DType dtype) {
  const auto with_code = [&](uint8_t code) { return DLDataType{code, static_cast<uint8_t>(8 * size_of(dtype)), 1}; };
  if (dtype == DType::boolean) return with_code(boolean_code);
  if (dtype == DType::bfloat16) return with_code(kDLBfloat);
  if (floats.contains(dtype)) return with_code(kDLFloat);
  if (complexes.contains(dtype)) return with_code(kDLComplex);
  if (integers.contains(dtype)) return with_code(unsigned_integers.contains(dtype) ? kDLUInt : kDLInt);
  return std::nullopt;
}

DType dtype_of_dlpack(DLDataType type) {
  using enum DType;
  for (const DType dtype : {boolean, int8, int16, int32, int64, uint8, uint16, uint32, uint64, float16, bfloat16,
                            float32, float64, complex64, complex128}) {
    const DLDataType known = dlpack_type_of(dtype).value_or(DLDataType());
    if (known.code == type.code && known.bits == type.bits && known.lanes == type.lanes) return dtype;
  }
  throw InvalidArgument("Runnel has no type for DLPack's code {} with {} bits and {} lanes", type.code, type.bits,
                        type.lanes);
}

struct Lent {
  explicit Lent(const AnyOperand& value)
      : operand(value), sizes(value.shape().dims()), strides(dense_strides(value.shape())) {}
  /// The receiver may have let go with its work still queued, and the memory is about to be used again.
  ~Lent() {
    if (operand.is_on_gpu()) operand.device_tensor()->device().drain(&Device::synchronize_card);
  }
  Lent(const Lent&) = delete;
  Lent& operator=(const Lent&) = delete;

  DLManagedTensor managed{};
  AnyOperand operand;
  Dims sizes;
  Dims strides;
};

/// Calls the deleter once nothing uses the elements, but only if the import has gone through.
struct Loan {
  Loan() = default;
  ~Loan() {
    if (!tensor || !tensor->deleter) return;
    if (device) device->drain();
    tensor->deleter(tensor);
  }
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;

  DLManagedTensor* tensor = nullptr;
  std::shared_ptr<Device> device;
};

/// The elements of a `DLTensor`, as a copy would read them from `start`.
struct Layout {
  explicit Layout(const DLTensor& tensor) {
    if (tensor.ndim < 0 || tensor.ndim > max_rank || (tensor.ndim > 0 && !tensor.shape)) {
      throw InvalidArgument("the DLPack tensor has {} axes, or no shape. The most is {}.", tensor.ndim, max_rank);
    }
    const Dims sizes(std::span<const int64_t>(tensor.shape, tensor.ndim));
    if (std::ranges::any_of(sizes, [](int64_t size) { return size < 0; })) {
      throw InvalidArgument("the DLPack tensor's shape {} has a negative size", sizes);
    }
    copy = {dtype_of_dlpack(tensor.dtype), sizes};
    bytes = checked_byte_size(copy.dtype, copy.shape);
    if (bytes > 0 && !tensor.data) throw InvalidArgument("the DLPack tensor of shape {} has null data", copy.shape);
    copy.from.strides =
        tensor.strides ? Dims(std::span<const int64_t>(tensor.strides, tensor.ndim)) : dense_strides(copy.shape);
    start = static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
  }

  size_t past_multiple_of(size_t alignment) const { return reinterpret_cast<uintptr_t>(start) % alignment; }
  bool can_share(size_t alignment) const { return is_dense(copy.from, copy.shape) && past_multiple_of(alignment) == 0; }

  Copy copy;
  size_t bytes;
  std::byte* start;
};

Tensor import_to_host(const Layout& layout, const std::shared_ptr<Loan>& loan, ThreadPool& pool) {
  const Copy& copy = layout.copy;
  if (layout.can_share(1)) return Tensor::wrap(copy.dtype, copy.shape, layout.start, [loan] {});
  Tensor dense(copy.dtype, copy.shape);
  run_primitive(copy, {layout.start}, {dense.data()}, pool);
  return dense;
}

std::shared_ptr<DeviceTensor> import_to_device(const Layout& layout, const std::shared_ptr<Loan>& loan,
                                               DeviceContext& context) {
  Device& device = *(loan->device = context.device());
  device.synchronize_card();  // DLPack does not say which stream makes the elements.
  Copy copy = layout.copy;
  if (layout.can_share(device_alignment)) {
    return std::make_shared<DeviceTensor>(device, copy.dtype, copy.shape, Device::Memory(loan, layout.start));
  }
  // A step is given an aligned address, so the rest goes into its offset.
  const size_t excess = layout.past_multiple_of(device_alignment);
  copy.from.offset = static_cast<int64_t>(excess / size_of(copy.dtype));
  const std::optional<Step> step = device.prepare(copy, {});
  if (!step) throw Unimplemented("a GPU cannot gather {} that is not dense and aligned. Pass a copy.", copy.dtype);
  std::shared_ptr<DeviceTensor> dense = DeviceTensor::allocate(device, copy.dtype, copy.shape);
  const std::scoped_lock turn(context.turn());
  step->run({std::array<const void*, 1>{layout.start - excess}, std::array<void*, 1>{dense->address()},
             context.reserve_arena(step->scratch_bytes), ThreadPool::serial()});
  device.synchronize();
  return dense;
}

AnyOperand import(Eager& eager, const DLTensor& tensor, const std::shared_ptr<Loan>& loan) {
  const Layout layout(tensor);
  const DType dtype = layout.copy.dtype;
  if (layout.bytes == 0) return eager.constant(Tensor(dtype, layout.copy.shape));
  if (layout.past_multiple_of(std::min(size_of(dtype), alignof(double))) != 0) {
    throw InvalidArgument("the DLPack tensor's elements are not aligned as {} must be", dtype);
  }
  Host& host = *host_of(eager);
  const auto [kind, index] = tensor.device;
  if (kind == kDLCPU || kind == kDLCUDAHost) return eager.constant(import_to_host(layout, loan, host.pool));
  if (kind != kDLCUDA) {
    throw InvalidArgument("the DLPack tensor is on a device of type {}, not a CPU or a CUDA GPU",
                          static_cast<int>(kind));
  }
  if (!host.device || host.device->device()->info().index != index) {
    throw InvalidArgument("the DLPack tensor is on gpu:{0}, so it needs an eager context whose device is 'gpu:{0}'",
                          index);
  }
  return {eager, import_to_device(layout, loan, *host.device)};
}

}  // namespace

DLManagedTensor* to_dlpack(const AnyOperand& operand) {
  const std::shared_ptr<DeviceTensor> on_device = operand.device_tensor();
  const void* data = on_device ? on_device->address() : operand.tensor().data();
  const std::optional<DLDataType> type = dlpack_type_of(operand.dtype());
  if (!type) throw InvalidArgument("DLPack has no type for {}", operand.dtype());
  if (on_device) on_device->device().synchronize();
  auto lent = std::make_unique<Lent>(operand);
  lent->managed = {
      .dl_tensor = {.data = const_cast<void*>(data),
                    .device = on_device ? DLDevice{kDLCUDA, on_device->device().info().index} : DLDevice{kDLCPU, 0},
                    .ndim = operand.shape().rank(),
                    .dtype = *type,
                    .shape = lent->sizes.data(),
                    .strides = lent->strides.data()},
      .manager_ctx = lent.get(),
      .deleter = [](DLManagedTensor* self) { delete static_cast<Lent*>(self->manager_ctx); }};
  return &lent.release()->managed;
}

AnyOperand from_dlpack(Scope eager, DLManagedTensor* tensor) {
  auto* context = dynamic_cast<Eager*>(&eager.environment());
  if (!context) throw InvalidArgument("a DLPack tensor needs an Eager. Feed a graph with that operand's tensor().");
  if (!tensor) throw InvalidArgument("the DLPack tensor is null");
  const auto loan = std::make_shared<Loan>();
  AnyOperand operand = import(*context, tensor->dl_tensor, loan);
  loan->tensor = tensor;
  return operand;
}

}  // namespace runnel
