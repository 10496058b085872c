#pragma once

// What the steps of a pipeline are built with.

#include <string_view>
#include <vector>

#include "runnel/data/pipeline.h"
#include "runnel/graph/function_builder.h"

namespace runnel::data {

using detail::BuiltDataset;
using detail::Pipeline;

/// Applies an op that makes a dataset with these elements.
BuiltDataset apply_dataset_op(Scope scope, std::string_view name, const Operands& inputs, std::vector<TensorSpec> specs,
                              Attrs attrs = {});

/// Whether what is added now is built once and run many times. An eager dataset is made only once, and one in a
/// function is made anew for each call.
bool lasts_across_runs(Scope scope);
/// Has a graph's op keep its cache or its seeds when an iterator is restarted.
Attrs lasting_state(Scope scope);
/// Adds the inputs `seed`, `seed2` and `seed_generator`.
void add_seeds(Scope scope, const ShuffleOptions& options, Operands& inputs);

/// The functions of one op. In eager code they go in a library of their own, which the op is given.
class OpFunctions {
 public:
  struct Traced {
    FunctionName name;
    Operands captured;
    std::vector<TensorSpec> results;
    /// Whether it matters when it runs.
    bool needs_order = false;
  };

  explicit OpFunctions(Scope scope);

  /// Traces `f` on tensors with these specs.
  Traced trace(std::string_view name, const std::vector<TensorSpec>& specs, const FlatFunction& f);
  /// The same for a function that takes the place of `input`'s elements. If it draws random numbers, `input` gains a
  /// component that seeds them, so that they depend on the element and not on when it is worked on.
  Traced trace_with_seeds(std::string_view name, BuiltDataset& input, const FlatFunction& f);
  /// What the op needs besides the functions' names.
  Attrs attrs() const;

 private:
  Scope scope_;
  Tensor own_library_;
  Graph* library_;
};

std::vector<DType> types_of(const Operands& operands);

}  // namespace runnel::data
