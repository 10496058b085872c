#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "runnel/graph/attrs.h"
#include "runnel/graph/value_info.h"

namespace runnel {

/// What a shape rule sees. Inputs and outputs are numbered flat: a list argument takes one number for each tensor.
class ShapeContext {
 public:
  /// `outputs` come with their types set. `running` says that the inputs describe the tensors of a real run.
  ShapeContext(const Attrs& attrs, std::span<const ValueInfo* const> inputs, std::span<ValueInfo> outputs, bool running)
      : attrs_(attrs), inputs_(inputs), outputs_(outputs), running_(running), consulted_(inputs.size()) {}

  const Attrs& attrs() const { return attrs_; }
  template <class T>
  const T& attr(std::string_view name) const {
    return attrs_.get<T>(name);
  }
  /// False while a graph is built, when shapes may be partial and a variable's shape is only what it was declared with.
  bool running() const { return running_; }

  int input_count() const { return static_cast<int>(inputs_.size()); }
  DType dtype(int input) const { return inputs_[input]->dtype; }
  bool is_ref(int input) const { return inputs_[input]->is_ref; }
  const Shape& shape(int input) const { return inputs_[input]->shape; }
  /// The input's shape, with its rank filled in if that was unknown. Throws if it has another. `what` names the input.
  Shape with_rank(int input, int rank, std::string_view what) const;
  /// Throws if the input's rank is known and lower.
  const Shape& with_min_rank(int input, int rank, std::string_view what) const;

  // A plan is specialised on each value that the rule or `work` asks for, so ask only for those that they use.

  /// Null if the elements are not all known.
  const Tensor* value(int input) const;
  /// The only element, or all of them, of an integer input.
  std::optional<int64_t> index(int input) const;
  std::optional<Dims> indices(int input) const;
  /// As much as is known of the shape that an integer vector spells. A -1 in it is an unknown size, and a scalar -1 is
  /// an unknown rank.
  Shape shape_value(int input) const;
  /// The same for the shape of a new tensor, which must be a vector with no negative entry.
  Shape new_shape(int input) const;

  /// What a resource or variant holds, as far as is known.
  std::span<const TensorSpec> contents(int input) const { return inputs_[input]->contents; }
  /// The contents of the variable that a resource or ref names. Nothing in a run where it has no value.
  std::optional<TensorSpec> find_variable(int input) const;
  /// The same, but throws `FailedPrecondition` where it has no value.
  TensorSpec variable(int input) const;

  int output_count() const { return static_cast<int>(outputs_.size()); }
  DType output_dtype(int output) const { return outputs_[output].dtype; }
  const Shape& output(int output) const { return outputs_[output].shape; }
  void set_output(int output, Shape shape) { outputs_[output].shape = std::move(shape); }
  /// Gives an output its elements, and so its shape.
  void set_value(int output, Tensor value);
  /// The same for an integer output whose elements are sizes, some perhaps `unknown`.
  void set_sizes(int output, const Dims& sizes, Shape shape);
  void set_contents(int output, std::vector<TensorSpec> contents) { outputs_[output].contents = std::move(contents); }
  /// Says that an output is an input, unchanged: the same shape, contents and, while a graph is built, value.
  void forward(int output, int input);

  /// Whether the rule or `work` asked for this input's value.
  bool consulted(int input) const { return consulted_[input]; }

 private:
  const Attrs& attrs_;
  std::span<const ValueInfo* const> inputs_;
  std::span<ValueInfo> outputs_;
  bool running_;
  mutable SmallVector<bool, 16> consulted_;
};

}  // namespace runnel
