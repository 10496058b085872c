#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tensorflow/c/eager/c_api.h>

static void check(const TF_Status* status) {
  if (TF_GetCode(status) == TF_OK) return;
  fprintf(stderr, "%s\n", TF_Message(status));
  exit(1);
}

int main(int argc, char** argv) {
  const char* tag = "serve";
  TF_Status* status = TF_NewStatus();
  TF_Graph* graph = TF_NewGraph();
  TF_Session* session =
      TF_LoadSessionFromSavedModel(TF_NewSessionOptions(), NULL, argv[argc - 1], &tag, 1, graph, NULL, status);
  check(status);

  const int64_t shape[] = {1, 2};
  const float values[] = {3, 4};
  TF_Tensor* input = TF_AllocateTensor(TF_FLOAT, shape, 2, sizeof values);
  memcpy(TF_TensorData(input), values, sizeof values);
  const TF_Output x = {TF_GraphOperationByName(graph, "x"), 0};
  const TF_Output y = {TF_GraphOperationByName(graph, "y"), 0};
  TF_Tensor* output = NULL;
  TF_SessionRun(session, NULL, &x, &input, 1, &y, &output, 1, NULL, 0, NULL, status);
  check(status);
  return *(const float*)TF_TensorData(output) == 11 ? 0 : 1;
}
