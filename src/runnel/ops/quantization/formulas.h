#pragma once

// Lets an op be written as plain formulas over arrays that broadcast, and turns those into primitives.

#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "runnel/compute/expr_functions.h"
#include "runnel/graph/op_spec.h"

namespace runnel {

/// Each `Expr` that comes from here stands for an array, and a formula has the broadcast shape of the arrays in it.
/// A part of a formula that has fewer elements than the whole, such as a scale for each channel, is computed once.
class Formulas {
 public:
  using Check = std::function<void(const KernelContext&)>;
  using Computation = std::function<Tensor(std::span<const Tensor> inputs, ThreadPool& pool)>;

  /// An array, under some shape. The op's inputs are numbered first, and then the result of each action.
  struct View {
    int array;
    TensorSpec spec;
  };
  /// A primitive, or else a computation.
  struct Action {
    std::optional<Primitive> primitive;
    Computation computation;
    std::vector<View> inputs;
    TensorSpec result;
  };
  /// All that a definition asked for.
  struct Script {
    std::vector<Check> checks;
    std::vector<Action> actions;
    std::vector<int> outputs;        // Arrays.
    std::vector<int> pinned_inputs;  // It holds only for their present values.
  };

  explicit Formulas(const ShapeContext& context);
  Formulas(const Attrs& attrs, const KernelContext& context);

  const Attrs& attrs() const { return attrs_; }
  template <class T>
  const T& attr(std::string_view name) const {
    return attrs_.get<T>(name);
  }
  DType dtype(int input) const { return views_[input].spec.dtype; }
  Shape shape(int input) const { return views_[input].spec.shape; }
  DType output_dtype(int output) const { return outputs_[output].dtype; }
  const Shape& output_shape(int output) const { return outputs_[output].shape; }
  /// What the stages are written for. Only for `staged_op`.
  const ShapeContext& shape_context() const { return *shape_context_; }

  Expr input(int input) const { return Expr::input(input, dtype(input)); }
  /// A scalar input as it is, or a vector laid along one axis of an array of this rank.
  Expr input_along(int input, int64_t axis, int rank);
  Expr reshaped(const Expr& value, const Shape& shape);
  /// Reduces `value` over the axes along which an array of shape `kept` would be broadcast.
  Expr reduced(ReduceOp op, const Expr& value, const Shape& kept);
  Expr applied(Primitive primitive, std::span<const Expr> inputs, const TensorSpec& result);
  /// Gives the op all its outputs. Each is cast to its output's type, and reshaped or broadcast to its shape.
  void set_outputs(const std::vector<Expr>& values);

  // These are only for `running_op`.

  /// Has `check` called at the start of each run.
  void check(Check check) { script_.checks.push_back(std::move(check)); }
  /// What is not a primitive. `computation` is called at each run, so it must own what it uses.
  Expr computed(std::span<const Expr> inputs, const TensorSpec& result, Computation computation);
  Expr constant(const Tensor& tensor);
  /// The definition is gone through again whenever this value changes.
  int64_t pinned_index(int input);

  Script take_script() { return std::move(script_); }

 private:
  struct Facts {
    Expr node;  // Held so that no other node gets its identity.
    Shape shape;
    std::optional<int> view;  // Where its elements are, once they have been computed.
  };
  struct MapBuilder;

  Facts& facts_of(const Expr& value);
  Expr add_view(int array, TensorSpec spec);
  int array_of(const Expr& value);
  int add_map(const Expr& value, const Shape& shape, std::optional<Map::Reduction> reduction, const Shape& result);
  int add(Action action);
  std::vector<View> views_of(std::span<const Expr> values);
  Expr lowered(const Expr& value, MapBuilder& builder);

  const Attrs& attrs_;
  const ShapeContext* shape_context_ = nullptr;
  const KernelContext* kernel_ = nullptr;
  int input_count_;
  Script script_;
  std::vector<View> views_;  // The op's inputs come first.
  std::vector<TensorSpec> outputs_;
  std::unordered_map<const void*, Facts> facts_;
};

using ShapeRule = std::function<void(ShapeContext&)>;
using Definition = std::function<void(Formulas&)>;

/// An op whose formulas become stages, which fuse with their neighbours.
OpSpec staged_op(std::string_view name, ShapeRule rule, const Definition& definition);
/// An op that has values to check, or work that is no primitive. Its kernel keeps the steps for recent shapes.
OpSpec running_op(std::string_view name, ShapeRule rule, const Definition& definition);

inline Expr as_float(const Expr& x) { return cast(x, DType::float32); }
inline Expr as_int(const Expr& x) { return cast(x, DType::int32); }
inline Expr float_constant(double value) { return Expr::constant(value, DType::float32); }

/// `low` wins where the bounds cross.
Expr clamped(const Expr& x, const ExprOrNumber& low, const ExprOrNumber& high);
/// To the nearest whole number, with halves going away from zero.
Expr round_away(const Expr& x);
/// What a cast to an integer, which drops the fraction, turns into `round_away(x)`. It takes fewer steps.
Expr round_away_in_cast(const Expr& x);
Expr round_towards_zero(const Expr& x);

}  // namespace runnel
