/* The part of TensorFlow's C API that Runnel implements, in libtensorflow.so.
 *
 * A function that takes a TF_Status sets it, on success too. Each TF_Delete function accepts null. */
#ifndef TENSORFLOW_C_C_API_H_
#define TENSORFLOW_C_C_API_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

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

/* Tensors. Elements are in row-major order. Those of TF_STRING are TF_TStrings, except in libtensorflow.so.1. */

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
/* The tensor itself if nothing else can see its elements, or else null. */
TF_Tensor* TF_TensorMaybeMove(TF_Tensor* tensor);
/* Makes `to` share the bytes of `from`, under another type and shape of the same size. */
void TF_TensorBitcastFrom(const TF_Tensor* from, TF_DataType type, TF_Tensor* to, const int64_t* dims, int rank,
                          TF_Status* status);

/* Only in libtensorflow.so.1, which lacks the functions of tf_tstring.h. There a TF_STRING tensor is an 8-byte offset
 * for each string, counted from the end of those offsets, and then each string's length as a varint and its bytes. */

size_t TF_StringEncodedSize(size_t length);
/* Each of these gives how many bytes the encoded string takes, or 0 if it fails. `*text` points into `encoded`. */
size_t TF_StringEncode(const char* text, size_t length, char* encoded, size_t room, TF_Status* status);
size_t TF_StringDecode(const char* encoded, size_t room, const char** text, size_t* length, TF_Status* status);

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

/* Leaves the graph as it was if it fails. */
void TF_GraphImportGraphDef(TF_Graph* graph, const TF_Buffer* graph_def, const TF_ImportGraphDefOptions* options,
                            TF_Status* status);
/* The buffer must be empty. */
void TF_GraphToGraphDef(TF_Graph* graph, TF_Buffer* graph_def, TF_Status* status);
void TF_GraphVersions(TF_Graph* graph, TF_Buffer* version_def, TF_Status* status);
/* Of an op, or of one of the graph's functions. */
void TF_GraphGetOpDef(TF_Graph* graph, const char* name, TF_Buffer* op_def, TF_Status* status);
/* A line for each operation. The caller frees it. */
const char* TF_GraphDebugString(TF_Graph* graph, size_t* length);

/* Null if there is none. */
TF_Operation* TF_GraphOperationByName(TF_Graph* graph, const char* name);
/* Start with `*position` at 0. Gives null after the last. */
TF_Operation* TF_GraphNextOperation(TF_Graph* graph, size_t* position);
/* An unknown rank, and an unknown size, are -1. */
int TF_GraphGetTensorNumDims(TF_Graph* graph, TF_Output output, TF_Status* status);
void TF_GraphGetTensorShape(TF_Graph* graph, TF_Output output, int64_t* dims, int num_dims, TF_Status* status);
/* Adds to what is known of the shape. */
void TF_GraphSetTensorShape(TF_Graph* graph, TF_Output output, const int64_t* dims, int rank, TF_Status* status);
/* A serialized HandleData: what a resource or a variant is known to hold. */
TF_Buffer* TF_GetHandleShapeAndType(TF_Graph* graph, TF_Output output);
/* Whether shape inference knows the value. If so, the caller owns `*result`. */
unsigned char TF_TryEvaluateConstant(TF_Graph* graph, TF_Output output, TF_Tensor** result, TF_Status* status);

const char* TF_OperationName(TF_Operation* operation);
const char* TF_OperationOpType(TF_Operation* operation);
const char* TF_OperationDevice(TF_Operation* operation);
int TF_OperationNumInputs(TF_Operation* operation);
int TF_OperationNumOutputs(TF_Operation* operation);
TF_Output TF_OperationInput(TF_Input input);
TF_DataType TF_OperationOutputType(TF_Output output);
TF_DataType TF_OperationInputType(TF_Input input);
int TF_OperationInputListLength(TF_Operation* operation, const char* name, TF_Status* status);
int TF_OperationOutputListLength(TF_Operation* operation, const char* name, TF_Status* status);
void TF_OperationToNodeDef(TF_Operation* operation, TF_Buffer* node_def, TF_Status* status);
/* A function that takes `room` writes at most that many. Those that return a count give how many there are. */
void TF_OperationAllInputs(TF_Operation* operation, TF_Output* inputs, int room);
int TF_OperationOutputNumConsumers(TF_Output output);
int TF_OperationOutputConsumers(TF_Output output, TF_Input* consumers, int room);
int TF_OperationNumControlInputs(TF_Operation* operation);
int TF_OperationGetControlInputs(TF_Operation* operation, TF_Operation** inputs, int room);
int TF_OperationNumControlOutputs(TF_Operation* operation);
int TF_OperationGetControlOutputs(TF_Operation* operation, TF_Operation** outputs, int room);

/* Reading attributes. The caller owns the tensors and buffers that it is given. */

typedef enum TF_AttrType {
  TF_ATTR_STRING = 0,
  TF_ATTR_INT = 1,
  TF_ATTR_FLOAT = 2,
  TF_ATTR_BOOL = 3,
  TF_ATTR_TYPE = 4,
  TF_ATTR_SHAPE = 5,
  TF_ATTR_TENSOR = 6,
  TF_ATTR_PLACEHOLDER = 7,
  TF_ATTR_FUNC = 8
} TF_AttrType;

typedef struct TF_AttrMetadata {
  unsigned char is_list;
  int64_t list_size; /* -1 unless it is a list. */
  TF_AttrType type;
  /* The bytes of its strings or the axes of its shapes, which is the storage that reading it needs. Otherwise -1. */
  int64_t total_size;
} TF_AttrMetadata;

TF_AttrMetadata TF_OperationGetAttrMetadata(TF_Operation* operation, const char* name, TF_Status* status);
void TF_OperationGetAttrValueProto(TF_Operation* operation, const char* name, TF_Buffer* value, TF_Status* status);
void TF_OperationGetAttrString(TF_Operation* operation, const char* name, void* value, size_t room, TF_Status* status);
void TF_OperationGetAttrStringList(TF_Operation* operation, const char* name, void** values, size_t* lengths, int room,
                                   void* storage, size_t storage_size, TF_Status* status);
void TF_OperationGetAttrInt(TF_Operation* operation, const char* name, int64_t* value, TF_Status* status);
void TF_OperationGetAttrIntList(TF_Operation* operation, const char* name, int64_t* values, int room,
                                TF_Status* status);
void TF_OperationGetAttrFloat(TF_Operation* operation, const char* name, float* value, TF_Status* status);
void TF_OperationGetAttrFloatList(TF_Operation* operation, const char* name, float* values, int room,
                                  TF_Status* status);
void TF_OperationGetAttrBool(TF_Operation* operation, const char* name, unsigned char* value, TF_Status* status);
void TF_OperationGetAttrBoolList(TF_Operation* operation, const char* name, unsigned char* values, int room,
                                 TF_Status* status);
void TF_OperationGetAttrType(TF_Operation* operation, const char* name, TF_DataType* value, TF_Status* status);
void TF_OperationGetAttrTypeList(TF_Operation* operation, const char* name, TF_DataType* values, int room,
                                 TF_Status* status);
void TF_OperationGetAttrShape(TF_Operation* operation, const char* name, int64_t* dims, int room, TF_Status* status);
void TF_OperationGetAttrShapeList(TF_Operation* operation, const char* name, int64_t** dims, int* ranks, int room,
                                  int64_t* storage, int storage_size, TF_Status* status);
void TF_OperationGetAttrTensorShapeProto(TF_Operation* operation, const char* name, TF_Buffer* value,
                                         TF_Status* status);
void TF_OperationGetAttrTensorShapeProtoList(TF_Operation* operation, const char* name, TF_Buffer** values, int room,
                                             TF_Status* status);
void TF_OperationGetAttrTensor(TF_Operation* operation, const char* name, TF_Tensor** value, TF_Status* status);
void TF_OperationGetAttrTensorList(TF_Operation* operation, const char* name, TF_Tensor** values, int room,
                                   TF_Status* status);

/* Building operations. Values are copied. An error in a call that takes no status is given by TF_FinishOperation,
 * which also deletes the description. `op_type` may name one of the graph's functions. A rank of -1 is unknown. */

typedef struct TF_OperationDescription TF_OperationDescription;

TF_OperationDescription* TF_NewOperation(TF_Graph* graph, const char* op_type, const char* name);
TF_Operation* TF_FinishOperation(TF_OperationDescription* description, TF_Status* status);
void TF_SetDevice(TF_OperationDescription* description, const char* device);
void TF_AddInput(TF_OperationDescription* description, TF_Output input);
void TF_AddInputList(TF_OperationDescription* description, const TF_Output* inputs, int count);
void TF_AddControlInput(TF_OperationDescription* description, TF_Operation* input);
void TF_ColocateWith(TF_OperationDescription* description, TF_Operation* operation);
void TF_SetAttrString(TF_OperationDescription* description, const char* name, const void* value, size_t length);
void TF_SetAttrStringList(TF_OperationDescription* description, const char* name, const void* const* values,
                          const size_t* lengths, int count);
void TF_SetAttrInt(TF_OperationDescription* description, const char* name, int64_t value);
void TF_SetAttrIntList(TF_OperationDescription* description, const char* name, const int64_t* values, int count);
void TF_SetAttrFloat(TF_OperationDescription* description, const char* name, float value);
void TF_SetAttrFloatList(TF_OperationDescription* description, const char* name, const float* values, int count);
void TF_SetAttrBool(TF_OperationDescription* description, const char* name, unsigned char value);
void TF_SetAttrBoolList(TF_OperationDescription* description, const char* name, const unsigned char* values, int count);
void TF_SetAttrType(TF_OperationDescription* description, const char* name, TF_DataType value);
void TF_SetAttrTypeList(TF_OperationDescription* description, const char* name, const TF_DataType* values, int count);
void TF_SetAttrFuncName(TF_OperationDescription* description, const char* name, const char* value, size_t length);
void TF_SetAttrShape(TF_OperationDescription* description, const char* name, const int64_t* dims, int rank);
void TF_SetAttrShapeList(TF_OperationDescription* description, const char* name, const int64_t* const* dims,
                         const int* ranks, int count);
void TF_SetAttrTensorShapeProto(TF_OperationDescription* description, const char* name, const void* message,
                                size_t length, TF_Status* status);
void TF_SetAttrTensorShapeProtoList(TF_OperationDescription* description, const char* name, const void* const* messages,
                                    const size_t* lengths, int count, TF_Status* status);
void TF_SetAttrTensor(TF_OperationDescription* description, const char* name, TF_Tensor* value, TF_Status* status);
void TF_SetAttrTensorList(TF_OperationDescription* description, const char* name, TF_Tensor* const* values, int count,
                          TF_Status* status);
void TF_SetAttrValueProto(TF_OperationDescription* description, const char* name, const void* message, size_t length,
                          TF_Status* status);

/* Changing finished operations. No other thread may use the graph meanwhile. */

/* Takes a serialized AttrValue. The outputs must keep their types. Runs that a session has made before are not
 * affected. */
void TF_SetAttr(TF_Graph* graph, TF_Operation* operation, const char* name, TF_Buffer* value, TF_Status* status);
/* Takes what TF_GetHandleShapeAndType gives. */
void TF_SetHandleShapeAndType(TF_Graph* graph, TF_Output output, const void* message, size_t length, TF_Status* status);

/* Import options. Names are those in the GraphDef, and strings are copied. */

typedef struct TF_ImportGraphDefResults TF_ImportGraphDefResults;

TF_ImportGraphDefOptions* TF_NewImportGraphDefOptions(void);
void TF_DeleteImportGraphDefOptions(TF_ImportGraphDefOptions* options);
void TF_ImportGraphDefOptionsSetPrefix(TF_ImportGraphDefOptions* options, const char* prefix);
void TF_ImportGraphDefOptionsSetDefaultDevice(TF_ImportGraphDefOptions* options, const char* device);
void TF_ImportGraphDefOptionsSetUniquifyNames(TF_ImportGraphDefOptions* options, unsigned char enable);
void TF_ImportGraphDefOptionsSetUniquifyPrefix(TF_ImportGraphDefOptions* options, unsigned char enable);
void TF_ImportGraphDefOptionsSetValidateColocationConstraints(TF_ImportGraphDefOptions* options, unsigned char enable);
void TF_ImportGraphDefOptionsAddInputMapping(TF_ImportGraphDefOptions* options, const char* name, int index,
                                             TF_Output replacement);
void TF_ImportGraphDefOptionsRemapControlDependency(TF_ImportGraphDefOptions* options, const char* name,
                                                    TF_Operation* replacement);
void TF_ImportGraphDefOptionsAddControlDependency(TF_ImportGraphDefOptions* options, TF_Operation* operation);
void TF_ImportGraphDefOptionsAddReturnOutput(TF_ImportGraphDefOptions* options, const char* name, int index);
int TF_ImportGraphDefOptionsNumReturnOutputs(const TF_ImportGraphDefOptions* options);
void TF_ImportGraphDefOptionsAddReturnOperation(TF_ImportGraphDefOptions* options, const char* name);
int TF_ImportGraphDefOptionsNumReturnOperations(const TF_ImportGraphDefOptions* options);
TF_ImportGraphDefResults* TF_GraphImportGraphDefWithResults(TF_Graph* graph, const TF_Buffer* graph_def,
                                                            const TF_ImportGraphDefOptions* options, TF_Status* status);
void TF_GraphImportGraphDefWithReturnOutputs(TF_Graph* graph, const TF_Buffer* graph_def,
                                             const TF_ImportGraphDefOptions* options, TF_Output* outputs, int count,
                                             TF_Status* status);
/* The arrays live as long as the results. */
void TF_ImportGraphDefResultsReturnOutputs(TF_ImportGraphDefResults* results, int* count, TF_Output** outputs);
void TF_ImportGraphDefResultsReturnOperations(TF_ImportGraphDefResults* results, int* count,
                                              TF_Operation*** operations);
void TF_ImportGraphDefResultsMissingUnusedInputMappings(TF_ImportGraphDefResults* results, int* count,
                                                        const char*** names, int** indices);
void TF_DeleteImportGraphDefResults(TF_ImportGraphDefResults* results);

/* Functions. */

typedef struct TF_Function TF_Function;
typedef struct TF_FunctionOptions TF_FunctionOptions;

/* With an `operation_count` of -1, the body is every operation but those that give the inputs.
 * `output_names` and `description` may be null. */
TF_Function* TF_GraphToFunction(const TF_Graph* graph, const char* name, unsigned char append_hash, int operation_count,
                                const TF_Operation* const* operations, int input_count, const TF_Output* inputs,
                                int output_count, const TF_Output* outputs, const char* const* output_names,
                                const TF_FunctionOptions*, const char* description, TF_Status* status);
TF_Function* TF_FunctionImportFunctionDef(const void* message, size_t length, TF_Status* status);
void TF_DeleteFunction(TF_Function* function);
const char* TF_FunctionName(TF_Function* function);
void TF_FunctionToFunctionDef(TF_Function* function, TF_Buffer* function_def, TF_Status* status);
void TF_FunctionSetAttrValueProto(TF_Function* function, const char* name, const void* message, size_t length,
                                  TF_Status* status);
void TF_FunctionGetAttrValueProto(TF_Function* function, const char* name, TF_Buffer* value, TF_Status* status);
/* `gradient` may be null. It takes the function's inputs and then its outputs' gradients, and gives the inputs'. */
void TF_GraphCopyFunction(TF_Graph* graph, const TF_Function* function, const TF_Function* gradient, TF_Status* status);
/* The caller owns the functions that it is given. */
int TF_GraphNumFunctions(TF_Graph* graph);
int TF_GraphGetFunctions(TF_Graph* graph, TF_Function** functions, int room, TF_Status* status);

/* Loops. The caller builds the two graphs, and sets `cond_output`, each of `body_outputs`, and `name`. */

typedef struct TF_WhileParams {
  const int ninputs;
  TF_Graph* const cond_graph;
  const TF_Output* const cond_inputs;
  TF_Output cond_output;
  TF_Graph* const body_graph;
  const TF_Output* const body_inputs;
  TF_Output* const body_outputs;
  const char* name;
} TF_WhileParams;

TF_WhileParams TF_NewWhile(TF_Graph* graph, TF_Output* inputs, int count, TF_Status* status);
/* Either of these frees what TF_NewWhile made. */
void TF_FinishWhile(const TF_WhileParams* params, TF_Status* status, TF_Output* outputs);
void TF_AbortWhile(const TF_WhileParams* params);

/* Adds the gradient of the sum of the `y`s with respect to each `x`, and puts them in `dy`.
 * `dx` is null, or has a weight for each y. Where the gradient is stopped on every path, the operation in `dy` is null.
 * It is an error if no y depends on an x. */
void TF_AddGradients(TF_Graph* graph, TF_Output* y, int ny, TF_Output* x, int nx, TF_Output* dx, TF_Status* status,
                     TF_Output* dy);
/* The names of the new operations start with `prefix`, which no others may. It may be null. */
void TF_AddGradientsWithPrefix(TF_Graph* graph, const char* prefix, TF_Output* y, int ny, TF_Output* x, int nx,
                               TF_Output* dx, TF_Status* status, TF_Output* dy);

/* Sessions. Many threads may run one at a time. */

typedef struct TF_SessionOptions TF_SessionOptions;
typedef struct TF_Session TF_Session;

TF_SessionOptions* TF_NewSessionOptions(void);
void TF_DeleteSessionOptions(TF_SessionOptions* options);
/* With any target but "", making a session gives TF_UNIMPLEMENTED. */
void TF_SetTarget(TF_SessionOptions* options, const char* target);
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
 * `run_options` is null, or serialized RunOptions of which the time-out applies. `run_metadata` is null or empty. */
void TF_SessionRun(TF_Session* session, const TF_Buffer* run_options, const TF_Output* inputs,
                   TF_Tensor* const* input_values, int input_count, const TF_Output* outputs, TF_Tensor** output_values,
                   int output_count, const TF_Operation* const* targets, int target_count, TF_Buffer* run_metadata,
                   TF_Status* status);

/* A run that is made in several calls. The set-up declares all that they will feed, fetch and run, each once. */
void TF_SessionPRunSetup(TF_Session* session, const TF_Output* inputs, int input_count, const TF_Output* outputs,
                         int output_count, const TF_Operation* const* targets, int target_count, const char** handle,
                         TF_Status* status);
void TF_SessionPRun(TF_Session* session, const char* handle, const TF_Output* inputs, TF_Tensor* const* input_values,
                    int input_count, const TF_Output* outputs, TF_Tensor** output_values, int output_count,
                    const TF_Operation* const* targets, int target_count, TF_Status* status);
void TF_DeletePRunHandle(const char* handle);

/* Devices. */

typedef struct TF_DeviceList TF_DeviceList;

TF_DeviceList* TF_SessionListDevices(TF_Session* session, TF_Status* status);
void TF_DeleteDeviceList(TF_DeviceList* list);
int TF_DeviceListCount(const TF_DeviceList* list);
const char* TF_DeviceListName(const TF_DeviceList* list, int index, TF_Status* status);
const char* TF_DeviceListType(const TF_DeviceList* list, int index, TF_Status* status);
int64_t TF_DeviceListMemoryBytes(const TF_DeviceList* list, int index, TF_Status* status);
uint64_t TF_DeviceListIncarnation(const TF_DeviceList* list, int index, TF_Status* status);

/* Descriptions of ops: a serialized OpList, KernelList or ApiDef, which the caller deletes. */

typedef struct TF_ApiDefMap TF_ApiDefMap;

TF_Buffer* TF_GetAllOpList(void);
TF_Buffer* TF_GetAllRegisteredKernels(TF_Status* status);
TF_Buffer* TF_GetRegisteredKernelsForOp(const char* name, TF_Status* status);
TF_ApiDefMap* TF_NewApiDefMap(TF_Buffer* op_list, TF_Status* status);
void TF_DeleteApiDefMap(TF_ApiDefMap* map);
TF_Buffer* TF_ApiDefMapGet(TF_ApiDefMap* map, const char* name, size_t length, TF_Status* status);
/* Takes ApiDefs in text format. */
void TF_ApiDefMapPut(TF_ApiDefMap* map, const char* text, size_t length, TF_Status* status);

/* Gives `listener` the text of print ops, in place of the standard output and error. It replaces any earlier one, and
   NULL removes that. */
void TF_RegisterLogListener(void (*listener)(const char* text));

/* Reading checkpoints. Names are in sorted order. */

typedef struct TF_CheckpointReader TF_CheckpointReader;

TF_CheckpointReader* TF_NewCheckpointReader(const char* prefix, TF_Status* status);
void TF_DeleteCheckpointReader(TF_CheckpointReader* reader);
int TF_CheckpointReaderSize(TF_CheckpointReader* reader);
int TF_CheckpointReaderHasTensor(TF_CheckpointReader* reader, const char* name);
const char* TF_CheckpointReaderGetVariable(TF_CheckpointReader* reader, int index);
TF_DataType TF_CheckpointReaderGetVariableDataType(TF_CheckpointReader* reader, const char* name);
int TF_CheckpointReaderGetVariableNumDims(TF_CheckpointReader* reader, const char* name);
void TF_CheckpointReaderGetVariableShape(TF_CheckpointReader* reader, const char* name, int64_t* dims, int rank,
                                         TF_Status* status);
TF_Tensor* TF_CheckpointReaderGetTensor(TF_CheckpointReader* reader, const char* name, TF_Status* status);

/* These are here so that clients link. Each that takes a status sets TF_UNIMPLEMENTED, and the rest do nothing. */

typedef struct TF_Library TF_Library;
typedef struct TF_Server TF_Server;

TF_Library* TF_LoadLibrary(const char*, TF_Status* status);
TF_Buffer TF_GetOpList(TF_Library*);
void TF_DeleteLibraryHandle(TF_Library*);
TF_Library* TF_LoadPluggableDeviceLibrary(const char*, TF_Status* status);
void TF_DeletePluggableDeviceLibraryHandle(TF_Library*);
TF_Server* TF_NewServer(const void*, size_t, TF_Status* status);
void TF_ServerStart(TF_Server*, TF_Status* status);
void TF_ServerStop(TF_Server*, TF_Status* status);
void TF_ServerJoin(TF_Server*, TF_Status* status);
void TF_DeleteServer(TF_Server*);

#ifdef __cplusplus
}
#endif

#endif
