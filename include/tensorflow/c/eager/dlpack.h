/* Sharing eager tensors with other libraries, with no copy. Each `void*` is a DLManagedTensor* of <dlpack/dlpack.h>.
 * TensorFlow has these functions only for C++. */
#ifndef TENSORFLOW_C_EAGER_DLPACK_H_
#define TENSORFLOW_C_EAGER_DLPACK_H_

#include "tensorflow/c/eager/c_api.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The elements last until the result's deleter is called, and nothing may write to them. */
void* TFE_HandleToDLPack(TFE_TensorHandle* handle, TF_Status* status);
/* Calls the tensor's deleter once nothing needs the elements. If it fails, the caller still owns the tensor. */
TFE_TensorHandle* TFE_HandleFromDLPack(void* tensor, TF_Status* status, TFE_Context* context);
void TFE_CallDLManagedTensorDeleter(void* tensor);

#ifdef __cplusplus
}
#endif

#endif
