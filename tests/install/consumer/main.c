#include <tensorflow/c/eager/c_api.h>

int main(void) {
  TF_Status* status = TF_NewStatus();
  TFE_Context* context = TFE_NewContext(NULL, status);
  const TF_Code code = TF_GetCode(status);
  TFE_DeleteContext(context);
  TF_DeleteStatus(status);
  return code;
}
