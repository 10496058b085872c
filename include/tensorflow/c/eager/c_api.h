/* Eager execution in TensorFlow's C API, as Runnel implements it. The conventions are those of ../c_api.h. */
#ifndef TENSORFLOW_C_EAGER_C_API_H_
#define TENSORFLOW_C_EAGER_C_API_H_

#include "tensorflow/c/c_api.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct TFE_ContextOptions TFE_ContextOptions;
typedef struct TFE_Context TFE_Context;
typedef struct TFE_Executor TFE_Executor;
typedef struct TFE_TensorHandle TFE_TensorHandle;
typedef struct TFE_Op TFE_Op;

typedef enum TFE_ContextDevicePlacementPolicy {
  TFE_DEVICE_PLACEMENT_EXPLICIT = 0,
  TFE_DEVICE_PLACEMENT_WARN = 1,
  TFE_DEVICE_PLACEMENT_SILENT = 2,
  TFE_DEVICE_PLACEMENT_SILENT_FOR_INT32 = 3
} TFE_ContextDevicePlacementPolicy;

/* Contexts, which hold variables and functions. Many threads may use one at a time. */

TFE_ContextOptions* TFE_NewContextOptions(void);
void TFE_DeleteContextOptions(TFE_ContextOptions* options);
void TFE_ContextOptionsSetConfig(TFE_ContextOptions* options, const void* config, size_t length, TF_Status* status);
TFE_Context* TFE_NewContext(const TFE_ContextOptions* options, TF_Status* status);
void TFE_DeleteContext(TFE_Context* context);
void TFE_ContextClearCaches(TFE_Context* context);
TF_DeviceList* TFE_ContextListDevices(TFE_Context* context, TF_Status* status);
void TFE_ContextAddFunction(TFE_Context* context, TF_Function* function, TF_Status* status);
void TFE_ContextAddFunctionDef(TFE_Context* context, const char* message, size_t length, TF_Status* status);
void TFE_ContextRemoveFunction(TFE_Context* context, const char* name, TF_Status* status);
unsigned char TFE_ContextHasFunction(TFE_Context* context, const char* name);
/* Ops run at once and on the CPU, so these change nothing. */
void TFE_ContextOptionsSetAsync(TFE_ContextOptions*, unsigned char);
void TFE_ContextOptionsSetDevicePlacementPolicy(TFE_ContextOptions*, TFE_ContextDevicePlacementPolicy);
void TFE_ContextStartStep(TFE_Context*);
void TFE_ContextEndStep(TFE_Context*);
void TFE_DeleteExecutor(TFE_Executor*);
/* Writes a line for each op that runs, to the log listener if there is one and otherwise to the standard error. */
void TFE_ContextSetLogDevicePlacement(TFE_Context* context, unsigned char enable, TF_Status* status);

/* Tensor handles. They share numeric elements with the tensors that they are made from and resolved to. */

TFE_TensorHandle* TFE_NewTensorHandle(const TF_Tensor* tensor, TF_Status* status);
void TFE_DeleteTensorHandle(TFE_TensorHandle* handle);
TF_DataType TFE_TensorHandleDataType(TFE_TensorHandle* handle);
int TFE_TensorHandleNumDims(TFE_TensorHandle* handle, TF_Status* status);
int64_t TFE_TensorHandleNumElements(TFE_TensorHandle* handle, TF_Status* status);
int64_t TFE_TensorHandleDim(TFE_TensorHandle* handle, int axis, TF_Status* status);
const char* TFE_TensorHandleDeviceName(TFE_TensorHandle* handle, TF_Status* status);
const char* TFE_TensorHandleBackingDeviceName(TFE_TensorHandle* handle, TF_Status* status);
TF_Tensor* TFE_TensorHandleResolve(TFE_TensorHandle* handle, TF_Status* status);
TFE_TensorHandle* TFE_TensorHandleCopySharingTensor(TFE_TensorHandle* handle, TF_Status* status);
TFE_TensorHandle* TFE_TensorHandleCopyToDevice(TFE_TensorHandle* handle, TFE_Context* context, const char* device,
                                               TF_Status* status);

/* Ops. `name` is that of an op or of one of the context's functions. */

TFE_Op* TFE_NewOp(TFE_Context* context, const char* name, TF_Status* status);
void TFE_OpReset(TFE_Op* op, const char* name, const char* device, TF_Status* status);
void TFE_DeleteOp(TFE_Op* op);
const char* TFE_OpGetName(const TFE_Op* op, TF_Status* status);
TFE_Context* TFE_OpGetContext(const TFE_Op* op, TF_Status* status);
void TFE_OpSetDevice(TFE_Op* op, const char* device, TF_Status* status);
const char* TFE_OpGetDevice(const TFE_Op* op, TF_Status* status);
void TFE_OpAddInput(TFE_Op* op, TFE_TensorHandle* input, TF_Status* status);
void TFE_OpAddInputList(TFE_Op* op, TFE_TensorHandle** inputs, int count, TF_Status* status);
int TFE_OpGetInputLength(TFE_Op* op, const char* name, TF_Status* status);
int TFE_OpGetOutputLength(TFE_Op* op, const char* name, TF_Status* status);
TF_AttrType TFE_OpGetAttrType(TFE_Op* op, const char* name, unsigned char* is_list, TF_Status* status);
void TFE_OpSetAttrString(TFE_Op* op, const char* name, const void* value, size_t length);
void TFE_OpSetAttrInt(TFE_Op* op, const char* name, int64_t value);
void TFE_OpSetAttrFloat(TFE_Op* op, const char* name, float value);
void TFE_OpSetAttrBool(TFE_Op* op, const char* name, unsigned char value);
void TFE_OpSetAttrType(TFE_Op* op, const char* name, TF_DataType value);
void TFE_OpSetAttrShape(TFE_Op* op, const char* name, const int64_t* dims, int rank, TF_Status* status);
void TFE_OpSetAttrTensor(TFE_Op* op, const char* name, TF_Tensor* value, TF_Status* status);
void TFE_OpSetAttrFunctionName(TFE_Op* op, const char* name, const char* value, size_t length);
void TFE_OpSetAttrStringList(TFE_Op* op, const char* name, const void* const* values, const size_t* lengths, int count);
void TFE_OpSetAttrIntList(TFE_Op* op, const char* name, const int64_t* values, int count);
void TFE_OpSetAttrFloatList(TFE_Op* op, const char* name, const float* values, int count);
void TFE_OpSetAttrBoolList(TFE_Op* op, const char* name, const unsigned char* values, int count);
void TFE_OpSetAttrTypeList(TFE_Op* op, const char* name, const TF_DataType* values, int count);
void TFE_OpSetAttrShapeList(TFE_Op* op, const char* name, const int64_t** dims, const int* ranks, int count,
                            TF_Status* status);
/* `*count` is the room in `results`, and becomes the number of outputs, which the caller owns.
 * The op then has its attributes and no inputs. */
void TFE_Execute(TFE_Op* op, TFE_TensorHandle** results, int* count, TF_Status* status);

#ifdef __cplusplus
}
#endif

#endif
