#pragma once

// What is behind the C API's opaque pointers, and the way across its boundary.

#include <memory>
#include <set>
#include <span>
#include <string>
#include <string_view>

#include "runnel/formats/definitions.h"
#include "runnel/graph/graph.h"
#include "tensorflow/c/c_api.h"

struct TF_Status {
  TF_Code code = TF_OK;
  std::string message;
};

struct TF_Graph {
  TF_Graph();

  std::shared_ptr<runnel::Graph> graph;
};

struct TF_Function : runnel::SerializedFunction {};

namespace runnel {

struct SessionConfig;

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

/// The same for a size, which is -1 if `body` throws.
template <class Body>
auto size_with_status(TF_Status* status, const Body& body) noexcept {
  decltype(body()) size = unknown;
  with_status(status, [&] { size = body(); });
  return size;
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

inline std::string text_at(const char* text, std::string_view what) { return &not_null(text, what); }

inline std::string_view bytes_of(const void* data, size_t length) {
  if (!data && length > 0) throw InvalidArgument("the pointer to {} bytes is null", length);
  return {static_cast<const char*>(data), length};
}
inline std::string_view bytes_of(const TF_Buffer& buffer) { return bytes_of(buffer.data, buffer.length); }
/// Copies `bytes` into a buffer, which must be empty.
void fill_buffer(TF_Buffer& buffer, std::string_view bytes);
TF_Buffer* new_buffer(std::string_view bytes);

/// Fills the caller's buffer with what `make` gives.
template <class Make>
void give_bytes(TF_Buffer* buffer, TF_Status* status, const Make& make) noexcept {
  with_status(status, [&] { fill_buffer(not_null(buffer, "the buffer"), make()); });
}

inline TF_DataType to_data_type(DType dtype) { return static_cast<TF_DataType>(dtype); }
/// A negative rank is unknown.
Shape shape_from(const int64_t* dims, int rank);
/// Throws unless `rank` is the shape's.
void copy_shape(const Shape& shape, int64_t* dims, int rank);

// A `TF_Operation` is a node.
inline TF_Operation* to_operation(const Node* node) { return reinterpret_cast<TF_Operation*>(const_cast<Node*>(node)); }
inline const Node* to_node(const TF_Operation* operation) { return reinterpret_cast<const Node*>(operation); }
inline TF_Output to_output(Endpoint endpoint) { return {to_operation(endpoint.node), endpoint.index}; }

inline Graph& graph_of(const TF_Graph* graph) { return *not_null(graph, "the graph").graph; }
/// These throw unless `graph` has the node or the output.
const Node& checked_node(const Graph& graph, const TF_Operation* operation);
Endpoint checked_endpoint(const Graph& graph, TF_Output output);
std::vector<const Node*> checked_nodes(const Graph& graph, const TF_Operation* const* operations, int count);
std::vector<Endpoint> checked_endpoints(const Graph& graph, const TF_Output* outputs, int count);

SmallVector<ArgType, 8> types_of(std::span<const Endpoint> endpoints);
std::vector<const Node*> nodes_of(const Graph& graph);
const Node& add_placeholder(Graph& graph, std::string name, DType dtype);

using NameSet = std::set<std::string, std::less<>>;
/// For a node "a/b/c", that is "a", "a/b" and "a/b/c".
NameSet names_and_scopes(const Graph& graph);
/// The first of `name`, "name_1", "name_2" and so on that is not taken.
std::string free_name(const std::string& name, const NameSet& taken);

/// These throw if the graphs have different functions of one name.
void check_functions_fit(const Graph& from, const Graph& to);
void copy_functions(const Graph& from, Graph& to);

int thread_count(const SessionConfig& config);

/// Plain elements are shared, and strings are copied.
Tensor to_tensor(const TF_Tensor& tensor);
TF_Tensor* new_tensor_handle(Tensor&& tensor);

}  // namespace runnel
