#pragma once

#include <exception>
#include <vector>

#include "runnel/c_api/handles.h"

/// An op that is being put together, for a graph or to run at once.
struct TF_OperationDescription {
  /// Most calls that add to a description take no status, so its first error waits until it is used.
  template <class Body>
  void change(const Body& body) noexcept {
    try {
      body();
    } catch (...) {
      if (!error) error = std::current_exception();
    }
  }

  /// The op, and the attributes with the lengths of the input lists among them. A function of `library` gives a call.
  /// `attrs` are those of `spec`, copied or moved. There need be no library if `spec` has an op.
  std::pair<const runnel::Op*, runnel::Attrs> resolve(const runnel::Graph* library,
                                                      std::span<const runnel::ArgType> input_types,
                                                      runnel::Attrs attrs) const;

  std::shared_ptr<runnel::Graph> graph;  // Null in eager execution.
  std::string op_name;
  runnel::NodeSpec spec;  // Its op is null if the name is not an op's.
  /// For each call that added inputs: how many, if they were a list.
  runnel::SmallVector<std::optional<int>, 8> list_lengths;
  std::exception_ptr error;
};

namespace runnel {

/// How many tensors the input or output called `name` stands for.
int arg_length(std::span<const ArgDef> args, const Attrs& attrs, const char* name);
TF_AttrType attr_type(std::string_view kind);

}  // namespace runnel
