#pragma once

// Parts of graphs, and descriptions of ops, as the binary messages that cross the C API.
// What takes bytes throws `InvalidArgument` if they are not the message that it reads.

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "runnel/graph/graph.h"

namespace runnel {

AttrValue parse_attr_value(std::string_view bytes);
std::string serialize_attr_value(const AttrValue& value);
Shape parse_shape(std::string_view bytes);
std::string serialize_shape(const Shape& shape);
std::string serialize_node(const Node& node);
std::string serialize_versions(const Graph& graph);
std::vector<TensorSpec> parse_handle_data(std::string_view bytes);
std::string serialize_handle_data(std::span<const TensorSpec> contents);

/// The `OpDef` of an op, or of a function of `library`. Throws `NotFound`.
std::string serialize_op_def(const Graph& library, const std::string& name);
std::string serialize_all_ops();
/// A `KernelList` with a CPU kernel for each op that Runnel can run: of all, or of the one that is named.
std::string serialize_kernels(std::optional<std::string_view> op_name);

/// A `FunctionDef`.
struct SerializedFunction {
  std::string name;
  std::string bytes;
};

SerializedFunction parse_function(std::string_view bytes);
SerializedFunction serialize_function(const Function& function, std::span<const std::string> result_names,
                                      const std::string& description = "");
/// Throws `NotFound`.
SerializedFunction serialize_function(const Graph& library, const std::string& name);
/// Does nothing if the library has the same function, and throws `InvalidArgument` if it has another of that name.
/// A `gradient` is added too, and can be given only when the function is first added.
void add_function(Graph& library, const SerializedFunction& function, const SerializedFunction* gradient = nullptr);
/// These take and give an `AttrValue` message.
std::string function_attr(const SerializedFunction& function, const std::string& name);
void set_function_attr(SerializedFunction& function, const std::string& name, std::string_view value);
/// Of an op, or of a function of `library`. Throws `NotFound`.
Signature signature_named(const Graph& library, const std::string& name);

/// The names and documentation that a generator of bindings gives to ops.
class ApiDefMap {
 public:
  /// Starts with what an `OpList` says.
  explicit ApiDefMap(std::string_view op_list);

  /// Lays `ApiDefs` in text format over what is there. Those of unknown ops are skipped.
  void merge(std::string_view text);
  /// Throws `NotFound`.
  const std::string& at(const std::string& op_name) const;

 private:
  std::map<std::string, std::string> definitions_;
};

}  // namespace runnel
