#pragma once

// What is behind the C API's opaque pointers, and the way across its boundary.

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "runnel/graph/graph.h"
#include "tensorflow/c/c_api.h"

struct TF_Status {
  TF_Code code = TF_OK;
  std::string message;
};

struct TF_Graph {
  std::shared_ptr<runnel::Graph> graph = std::make_shared<runnel::Graph>();
};

namespace runnel {

/// Inside a `catch`: describes the current exception.
void set_status_from_exception(TF_Status* status) noexcept;

/// Gives what `body` returns, or zero if it throws, and says which in `status` unless that is null.
template <class Body>
auto with_status(TF_Status* status, const Body& body) noexcept -> decltype(body()) {
  if (status) {
    status->code = TF_OK;
    status->message.clear();
  }
  try {
    return body();
  } catch (...) {
    set_status_from_exception(status);
    return decltype(body())();
  }
}

/// A new `T`, or null if there is no memory for it.
template <class T>
T* new_handle() noexcept {
  return with_status(nullptr, [] { return new T(); });
}

template <class T>
T& not_null(T* pointer, std::string_view what) {
  if (!pointer) throw InvalidArgument("{} is null", what);
  return *pointer;
}

template <class T>
std::span<T> checked_span(T* items, int count, std::string_view what) {
  if (count < 0 || (count > 0 && !items)) throw InvalidArgument("{} is null or has a bad length, {}", what, count);
  return {items, static_cast<size_t>(count)};
}

inline std::string_view bytes_of(const TF_Buffer& buffer) {
  return {static_cast<const char*>(buffer.data), buffer.length};
}
/// Copies `bytes` into a buffer, which must be empty.
void fill_buffer(TF_Buffer& buffer, std::string_view bytes);

// A `TF_Operation` is a node.
inline TF_Operation* to_operation(const Node* node) { return reinterpret_cast<TF_Operation*>(const_cast<Node*>(node)); }
inline const Node* to_node(const TF_Operation* operation) { return reinterpret_cast<const Node*>(operation); }
inline TF_Output to_output(Endpoint endpoint) { return {to_operation(endpoint.node), endpoint.index}; }

inline Graph& graph_of(TF_Graph* graph) { return *not_null(graph, "the graph").graph; }
/// These throw unless `graph` has the node or the output.
const Node& checked_node(const Graph& graph, const TF_Operation* operation);
Endpoint checked_endpoint(const Graph& graph, TF_Output output);

/// Plain elements are shared, and strings are copied.
Tensor to_tensor(const TF_Tensor& tensor);
TF_Tensor* new_tensor_handle(Tensor&& tensor);

}  // namespace runnel
