// The values of eager execution, in the host's memory or a GPU's.

#include <dlpack/dlpack.h>

#include "runnel/c_api/devices.h"
#include "runnel/c_api/eager_context.h"
#include "runnel/graph/device_spec.h"
#include "runnel/runtime/dlpack.h"
#include "tensorflow/c/eager/dlpack.h"

using namespace runnel;

namespace {

const TFE_TensorHandle& checked(const TFE_TensorHandle* handle) { return not_null(handle, "the tensor handle"); }
const Tensor& outline_of(const TFE_TensorHandle* handle) { return *checked(handle).value; }

}  // namespace

TFE_TensorHandle* TFE_NewTensorHandle(const TF_Tensor* tensor, TF_Status* status) {
  return with_status(status, [&] {
    // The caller can still write to its tensor, so a variable must not adopt the elements.
    return new TFE_TensorHandle(to_tensor(not_null(tensor, "the tensor")).borrowed());
  });
}

void TFE_DeleteTensorHandle(TFE_TensorHandle* handle) { delete handle; }
TF_DataType TFE_TensorHandleDataType(TFE_TensorHandle* handle) { return to_data_type(handle->value->dtype()); }

int TFE_TensorHandleNumDims(TFE_TensorHandle* handle, TF_Status* status) {
  return size_with_status(status, [&] { return outline_of(handle).rank(); });
}

int64_t TFE_TensorHandleNumElements(TFE_TensorHandle* handle, TF_Status* status) {
  return size_with_status(status, [&] { return outline_of(handle).size(); });
}

int64_t TFE_TensorHandleDim(TFE_TensorHandle* handle, int axis, TF_Status* status) {
  return size_with_status(status, [&] {
    const Tensor& tensor = outline_of(handle);
    if (axis < 0 || axis >= tensor.rank()) throw InvalidArgument("shape {} has no axis {}", tensor.shape(), axis);
    return tensor.shape()[axis];
  });
}

const char* TFE_TensorHandleDeviceName(TFE_TensorHandle* handle, TF_Status* status) {
  return with_status(status, [&] { return checked(handle).on_device ? gpu_device_name : cpu_device_name; });
}

const char* TFE_TensorHandleBackingDeviceName(TFE_TensorHandle* handle, TF_Status* status) {
  return TFE_TensorHandleDeviceName(handle, status);
}

TF_Tensor* TFE_TensorHandleResolve(TFE_TensorHandle* handle, TF_Status* status) {
  return with_status(status, [&] { return new_tensor_handle(Tensor(checked(handle).on_host())); });
}

TFE_TensorHandle* TFE_TensorHandleCopySharingTensor(TFE_TensorHandle* handle, TF_Status* status) {
  return with_status(status, [&] { return new TFE_TensorHandle(checked(handle)); });
}

TFE_TensorHandle* TFE_TensorHandleCopyToDevice(TFE_TensorHandle* handle, TFE_Context* context, const char* device,
                                               TF_Status* status) {
  return with_status(status, [&] {
    Device* gpu = context ? context->device() : nullptr;
    const std::string name = device ? device : "";
    check_device_name(name, gpu);
    // Strings, handles and empty tensors live only on the host.
    const Tensor& outline = outline_of(handle);
    if (DeviceSpec::parse(name).type != "GPU" || !is_plain(outline.dtype()) || outline.size() == 0) {
      return new TFE_TensorHandle(handle->on_host());
    }
    if (handle->on_device && &handle->on_device->device() == gpu) return new TFE_TensorHandle(*handle);
    return new TFE_TensorHandle(DeviceTensor::upload(*gpu, handle->on_host()));
  });
}

void* TFE_HandleToDLPack(TFE_TensorHandle* handle, TF_Status* status) {
  return with_status(status, [&] { return to_dlpack(checked(handle).operand(default_environment())); });
}

TFE_TensorHandle* TFE_HandleFromDLPack(void* tensor, TF_Status* status, TFE_Context* context) {
  return with_status(status, [&] {
    Eager& eager = not_null(context, "the context").eager();
    return TFE_TensorHandle::of(from_dlpack(eager, static_cast<DLManagedTensor*>(tensor)));
  });
}

void TFE_CallDLManagedTensorDeleter(void* tensor) {
  auto* managed = static_cast<DLManagedTensor*>(tensor);
  if (managed && managed->deleter) managed->deleter(managed);
}
