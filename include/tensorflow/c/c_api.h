/* The part of TensorFlow's C API that Runnel implements, in libtensorflow.so.
 *
 * A function that takes a TF_Status sets it, on success too. Each TF_Delete function accepts null. */
#ifndef TENSORFLOW_C_C_API_H_
#define TENSORFLOW_C_C_API_H_

#include <stddef.h>
#include <stdint.h>

#include "tensorflow/c/tf_tstring.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The version of TensorFlow that Runnel matches, and then "-runnel". */
const char* TF_Version(void);

/* Statuses. */

typedef enum TF_Code {
  TF_OK = 0,
  TF_CANCELLED = 1,
  TF_UNKNOWN = 2,
  TF_INVALID_ARGUMENT = 3,
  TF_DEADLINE_EXCEEDED = 4,
  TF_NOT_FOUND = 5,
  TF_ALREADY_EXISTS = 6,
  TF_PERMISSION_DENIED = 7,
  TF_RESOURCE_EXHAUSTED = 8,
  TF_FAILED_PRECONDITION = 9,
  TF_ABORTED = 10,
  TF_OUT_OF_RANGE = 11,
  TF_UNIMPLEMENTED = 12,
  TF_INTERNAL = 13,
  TF_UNAVAILABLE = 14,
  TF_DATA_LOSS = 15,
  TF_UNAUTHENTICATED = 16
} TF_Code;

typedef struct TF_Status TF_Status;

TF_Status* TF_NewStatus(void);
void TF_DeleteStatus(TF_Status* status);
void TF_SetStatus(TF_Status* status, TF_Code code, const char* message);
TF_Code TF_GetCode(const TF_Status* status);
/* Valid until the status next changes. */
const char* TF_Message(const TF_Status* status);

/* Buffers, which carry serialized messages. */

typedef struct TF_Buffer {
  const void* data;
  size_t length;
  /* If it is set, TF_DeleteBuffer calls it. */
  void (*data_deallocator)(void* data, size_t length);
} TF_Buffer;

TF_Buffer* TF_NewBuffer(void);
/* Copies the bytes. */
TF_Buffer* TF_NewBufferFromString(const void* bytes, size_t length);
void TF_DeleteBuffer(TF_Buffer* buffer);
TF_Buffer TF_GetBuffer(TF_Buffer* buffer);

/* Tensors. Elements are in row-major order, and those of TF_STRING are TF_TStrings. */

typedef enum TF_DataType {
  TF_FLOAT = 1,
  TF_DOUBLE = 2,
  TF_INT32 = 3,
  TF_UINT8 = 4,
  TF_INT16 = 5,
  TF_INT8 = 6,
  TF_STRING = 7,
  TF_COMPLEX64 = 8,
  TF_COMPLEX = 8,
  TF_INT64 = 9,
  TF_BOOL = 10,
  TF_QINT8 = 11,
  TF_QUINT8 = 12,
  TF_QINT32 = 13,
  TF_BFLOAT16 = 14,
  TF_QINT16 = 15,
  TF_QUINT16 = 16,
  TF_UINT16 = 17,
  TF_COMPLEX128 = 18,
  TF_HALF = 19,
  TF_RESOURCE = 20,
  TF_VARIANT = 21,
  TF_UINT32 = 22,
  TF_UINT64 = 23,
  TF_FLOAT8_E5M2 = 24,
  TF_FLOAT8_E4M3FN = 25,
  TF_INT4 = 29,
  TF_UINT4 = 30,
  /* No type: it lets the enum hold a ref type, which is 100 more than the type of its elements. */
  TF_DATA_TYPE_LIMIT = 255
} TF_DataType;

/* 0 for strings, resources and variants. */
size_t TF_DataTypeSize(TF_DataType type);

typedef struct TF_Tensor TF_Tensor;

/* These two give null if the type or the sizes are impossible, or if `length` bytes are too few for them.
 * TF_AllocateTensor's strings start empty, and TF_DeleteTensor frees them. */
TF_Tensor* TF_AllocateTensor(TF_DataType type, const int64_t* dims, int num_dims, size_t length);
/* Uses the caller's memory. `deallocator` is called once, when that is no longer needed, which may be at once. */
TF_Tensor* TF_NewTensor(TF_DataType type, const int64_t* dims, int num_dims, void* data, size_t length,
                        void (*deallocator)(void* data, size_t length, void* argument), void* argument);
void TF_DeleteTensor(TF_Tensor* tensor);
TF_DataType TF_TensorType(const TF_Tensor* tensor);
int TF_NumDims(const TF_Tensor* tensor);
/* -1 if there is no such axis. */
int64_t TF_Dim(const TF_Tensor* tensor, int axis);
int64_t TF_TensorElementCount(const TF_Tensor* tensor);
/* Resources and variants show no bytes, but can be fed again. */
size_t TF_TensorByteSize(const TF_Tensor* tensor);
void* TF_TensorData(const TF_Tensor* tensor);

/* Graphs. An operation lives as long as its graph. */

typedef struct TF_Graph TF_Graph;
typedef struct TF_Operation TF_Operation;
typedef struct TF_ImportGraphDefOptions TF_ImportGraphDefOptions;

typedef struct TF_Input {
  TF_Operation* oper;
  int index;
} TF_Input;

typedef struct TF_Output {
  TF_Operation* oper;
  int index;
} TF_Output;

TF_Graph* TF_NewGraph(void);
/* The graph lives on until the last of its sessions is deleted. */
void TF_DeleteGraph(TF_Graph* graph);

TF_ImportGraphDefOptions* TF_NewImportGraphDefOptions(void);
void TF_DeleteImportGraphDefOptions(TF_ImportGraphDefOptions* options);
/* Leaves the graph as it was if it fails. */
void TF_GraphImportGraphDef(TF_Graph* graph, const TF_Buffer* graph_def, const TF_ImportGraphDefOptions* options,
                            TF_Status* status);
/* The buffer must be empty. */
void TF_GraphToGraphDef(TF_Graph* graph, TF_Buffer* graph_def, TF_Status* status);

/* Null if there is none. */
TF_Operation* TF_GraphOperationByName(TF_Graph* graph, const char* name);
/* Start with `*position` at 0. Gives null after the last. */
TF_Operation* TF_GraphNextOperation(TF_Graph* graph, size_t* position);
/* An unknown rank, and an unknown size, are -1. */
int TF_GraphGetTensorNumDims(TF_Graph* graph, TF_Output output, TF_Status* status);
void TF_GraphGetTensorShape(TF_Graph* graph, TF_Output output, int64_t* dims, int num_dims, TF_Status* status);

const char* TF_OperationName(TF_Operation* operation);
const char* TF_OperationOpType(TF_Operation* operation);
const char* TF_OperationDevice(TF_Operation* operation);
int TF_OperationNumInputs(TF_Operation* operation);
int TF_OperationNumOutputs(TF_Operation* operation);
TF_Output TF_OperationInput(TF_Input input);
TF_DataType TF_OperationOutputType(TF_Output output);

/* Adds the gradient of the sum of the `y`s with respect to each `x`, and puts them in `dy`.
 * `dx` is null, or has a weight for each y. */
void TF_AddGradients(TF_Graph* graph, TF_Output* y, int ny, TF_Output* x, int nx, TF_Output* dx, TF_Status* status,
                     TF_Output* dy);

/* Sessions. Many threads may run one at a time. */

typedef struct TF_SessionOptions TF_SessionOptions;
typedef struct TF_Session TF_Session;

TF_SessionOptions* TF_NewSessionOptions(void);
void TF_DeleteSessionOptions(TF_SessionOptions* options);
/* Takes a serialized ConfigProto, of which the thread counts and the time-out apply. */
void TF_SetConfig(TF_SessionOptions* options, const void* config, size_t length, TF_Status* status);

TF_Session* TF_NewSession(TF_Graph* graph, const TF_SessionOptions* options, TF_Status* status);
/* `graph` must be empty, and receives the model's. If `meta_graph_def` is not null, it receives the MetaGraphDef. */
TF_Session* TF_LoadSessionFromSavedModel(const TF_SessionOptions* options, const TF_Buffer* run_options,
                                         const char* folder, const char* const* tags, int tag_count, TF_Graph* graph,
                                         TF_Buffer* meta_graph_def, TF_Status* status);
/* Cancels the runs in progress, and refuses later ones. */
void TF_CloseSession(TF_Session* session, TF_Status* status);
void TF_DeleteSession(TF_Session* session, TF_Status* status);

/* The caller still owns `input_values`, and then owns `output_values` too, which are all null if the run fails.
 * `run_options` is null, or serialized RunOptions of which the time-out applies. `run_metadata` is left as it is. */
void TF_SessionRun(TF_Session* session, const TF_Buffer* run_options, const TF_Output* inputs,
                   TF_Tensor* const* input_values, int input_count, const TF_Output* outputs, TF_Tensor** output_values,
                   int output_count, const TF_Operation* const* targets, int target_count, TF_Buffer* run_metadata,
                   TF_Status* status);

#ifdef __cplusplus
}
#endif

#endif
