#pragma once

// A small binding over the C API, as a client would write one.

#include <gmock/gmock.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "tensorflow/c/c_api.h"

namespace runnel {

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

inline Owned<TF_Tensor> owned(TF_Tensor* tensor) { return {tensor, TF_DeleteTensor}; }
inline Owned<TF_Buffer> owned(TF_Buffer* buffer) { return {buffer, TF_DeleteBuffer}; }
inline Owned<TF_Graph> owned(TF_Graph* graph) { return {graph, TF_DeleteGraph}; }
inline Owned<TF_Function> owned(TF_Function* function) { return {function, TF_DeleteFunction}; }

inline std::string bytes_in(const Owned<TF_Buffer>& buffer) {
  return buffer && buffer->data ? std::string(static_cast<const char*>(buffer->data), buffer->length) : "";
}

inline Owned<TF_Tensor> float_tensor(const std::vector<int64_t>& dims, const std::vector<float>& values) {
  auto tensor = owned(TF_AllocateTensor(TF_FLOAT, dims.data(), static_cast<int>(dims.size()), values.size() * 4));
  std::ranges::copy(values, static_cast<float*>(TF_TensorData(tensor.get())));
  return tensor;
}

inline std::vector<float> floats_in(const Owned<TF_Tensor>& tensor) {
  if (!tensor) return {};
  const auto* values = static_cast<const float*>(TF_TensorData(tensor.get()));
  return {values, values + TF_TensorElementCount(tensor.get())};
}

class Client : public testing::Test {
 public:
  using Describe = std::function<void(TF_OperationDescription*)>;

  ~Client() override {
    TF_DeleteGraph(graph);
    TF_DeleteStatus(status);
  }

  TF_Output add(TF_Graph* target, const char* op, const char* name, const std::vector<TF_Output>& inputs,
                const Describe& describe = nullptr) const {
    TF_OperationDescription* description = TF_NewOperation(target, op, name);
    for (const TF_Output input : inputs) TF_AddInput(description, input);
    if (describe) describe(description);
    return {TF_FinishOperation(description, status), 0};
  }
  TF_Output input(TF_Graph* target, const char* name, TF_DataType type = TF_FLOAT) const {
    return add(target, "Placeholder", name, {}, [&](auto* d) { TF_SetAttrType(d, "dtype", type); });
  }
  TF_Output number(TF_Graph* target, const char* name, float value) const {
    return add(target, "Const", name, {}, [&](auto* d) {
      TF_SetAttrType(d, "dtype", TF_FLOAT);
      TF_SetAttrTensor(d, "value", float_tensor({}, {value}).get(), status);
    });
  }
  /// cube(x) = x * x * x.
  Owned<TF_Function> cube(const char* name = "cube", bool append_hash = false) const {
    const auto body = owned(TF_NewGraph());
    const TF_Output x = input(body.get(), "X");
    const TF_Output y = add(body.get(), "Mul", "y", {x, add(body.get(), "Square", "square", {x})});
    return owned(TF_GraphToFunction(body.get(), name, append_hash, -1, nullptr, 1, &x, 1, &y, nullptr, nullptr,
                                    "Cubes.", status));
  }
  Owned<TF_Tensor> run_in(TF_Session* session, TF_Output fetch, TF_Output feed, TF_Tensor* value) const {
    TF_Tensor* result = value;  // The call must overwrite it, even if it fails.
    TF_SessionRun(session, nullptr, &feed, &value, feed.oper ? 1 : 0, &fetch, &result, 1, nullptr, 0, nullptr, status);
    return owned(result);
  }
  /// Runs `graph` in a new session.
  Owned<TF_Tensor> run_once(TF_Output fetch, TF_Output feed = {}, TF_Tensor* value = nullptr) const {
    TF_Session* session = TF_NewSession(graph, nullptr, status);
    Owned<TF_Tensor> result = run_in(session, fetch, feed, value);
    TF_DeleteSession(session, nullptr);
    return result;
  }
  std::vector<float> evaluate(TF_Output fetch) const {
    const Owned<TF_Tensor> result = run_once(fetch);
    EXPECT_STREQ(TF_Message(status), "");
    return floats_in(result);
  }
  /// What `fill` puts in a buffer.
  static std::string filled(const std::function<void(TF_Buffer*)>& fill) {
    const auto buffer = owned(TF_NewBuffer());
    fill(buffer.get());
    return bytes_in(buffer);
  }
  void expect_status(TF_Code code, const char* text = "") const {
    EXPECT_EQ(TF_GetCode(status), code) << TF_Message(status);
    EXPECT_THAT(TF_Message(status), testing::HasSubstr(text));
  }

  TF_Status* status = TF_NewStatus();
  TF_Graph* graph = TF_NewGraph();
};

}  // namespace runnel
