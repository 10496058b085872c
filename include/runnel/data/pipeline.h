#pragma once

// What a `Dataset` is once its types are erased, and the options of its methods.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runnel/graph/literal.h"
#include "runnel/graph/structured.h"

namespace runnel::data {

/// A parallelism, a buffer size or a cycle length that is left to Runnel.
inline constexpr int64_t automatic = -1;
/// A number of repetitions, or of elements, that has no end.
inline constexpr int64_t forever = -1;

/// An argument of a dataset: a value, or an operand of the graph or function in which the dataset will be used.
class AnyArgument {
 public:
  AnyArgument(Tensor value) : value_(std::move(value)) {}
  AnyArgument(const AnyOperand& operand);

  /// Throws `InvalidArgument` if `dtype` is valid and is not its type. An int32 serves as an int64.
  AnyOperand operand(Scope scope, DType dtype = DType::invalid) const;
  /// Null for a graph's operand.
  const Tensor* value() const { return value_.valid() ? &value_ : nullptr; }

 private:
  Tensor value_;
  AnyOperand operand_;
};

/// The same, which may also be written as numbers or strings.
template <class T>
class Argument : public AnyArgument {
 public:
  Argument(const AnyOperand& operand) : AnyArgument(operand) {}
  Argument(std::initializer_list<Literal> values) : AnyArgument(tensor<T>(values)) {}
  template <class A>
    requires(!std::is_base_of_v<AnyOperand, A> && !std::is_base_of_v<AnyArgument, A>)
  Argument(const A& value) : AnyArgument(tensor<T>(value)) {}
};

/// Options of `map`, `filter` and `interleave`. The elements come in the same order whatever they are.
struct ParallelOptions {
  /// How many elements may be worked on at a time, or `automatic` for one on each thread. With 0, each is computed only
  /// when it is asked for. By default it is `automatic`, or 0 if the function uses a variable or has effects.
  std::optional<int64_t> parallel;
};

/// Options of `interleave`.
struct InterleaveOptions {
  /// How many datasets are open at a time.
  int64_t cycle_length = 4;
  /// How many elements are taken from one before the next has its turn.
  int64_t block_length = 1;
  /// As in `ParallelOptions`.
  std::optional<int64_t> parallel;
};

/// Options of what is random.
struct ShuffleOptions {
  /// It gives the order that `tf.data` gives for that seed. By default it comes from the current `VariableStore` or
  /// `RandomSeed`, or else is random.
  std::optional<int64_t> seed;
  /// Whether each pass has a new order. If not, the default seed is 0.
  bool reshuffle = true;
};

/// Options of `batch` and `window`.
struct BatchOptions {
  /// Leaves out a last batch that is short, so that all have one shape.
  bool drop_remainder = false;
};

/// Options of `padded_batch`.
struct PaddingOptions {
  /// For each component, the shape to pad to. An unknown size becomes the largest in the batch, as all do by default.
  std::vector<Shape> shapes;
  /// For each component, the scalar to pad with. By default they are zeros and empty strings.
  std::vector<Tensor> values;
  bool drop_remainder = false;
};

}  // namespace runnel::data

namespace runnel::detail {

/// A dataset as an operand, with the types and shapes of its elements.
struct BuiltDataset {
  AnyOperand handle;
  std::vector<TensorSpec> specs;
};

/// The steps that make a dataset, which can be taken in any environment.
class Pipeline {
 public:
  using Builder = std::function<BuiltDataset(Scope)>;
  using Maker = std::function<Pipeline(std::span<const AnyOperand>)>;
  using Count = data::Argument<int64_t>;

  explicit Pipeline(Builder builder);

  /// Whether one is a copy of the other.
  bool operator==(const Pipeline& other) const = default;

  /// In eager code the steps are taken once, so that all passes share a cache or a shuffle's seeds.
  BuiltDataset build(Scope scope) const;

  /// The same elements. Building it throws `InvalidArgument` unless they are of these types, where those are valid.
  Pipeline expecting(std::vector<DType> types) const;

  Pipeline map(FlatFunction f, data::ParallelOptions options) const;
  Pipeline filter(FlatFunction f, data::ParallelOptions options) const;
  Pipeline take_while(FlatFunction f) const;
  Pipeline flat_map(Maker f) const;
  Pipeline interleave(Maker f, data::InterleaveOptions options) const;
  Pipeline group_by_window(FlatFunction key, std::function<Pipeline(const AnyOperand&, Pipeline)> reduce,
                           Count size) const;
  Pipeline ignore_errors() const;
  Pipeline enumerate() const;
  Pipeline repeat(Count count) const;
  Pipeline take(Count count) const;
  Pipeline skip(Count count) const;
  Pipeline shard(Count shards, Count index) const;
  Pipeline shuffle(Count buffer_size, data::ShuffleOptions options) const;
  Pipeline batch(Count size, data::BatchOptions options) const;
  Pipeline padded_batch(Count size, data::PaddingOptions options) const;
  Pipeline window(Count size, Count shift, data::BatchOptions options) const;
  Pipeline unbatch() const;
  Pipeline concatenate(Pipeline rest) const;
  Pipeline prefetch(Count count) const;
  Pipeline cache(data::Argument<std::string> path) const;
  Pipeline snapshot(data::Argument<std::string> folder) const;

  static Pipeline zip(std::vector<Pipeline> inputs);
  static Pipeline choose(std::vector<Pipeline> inputs, Pipeline choices);
  static Pipeline sample(std::vector<Pipeline> inputs, std::vector<double> weights, data::ShuffleOptions options);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

/// What an element of these types is: an operand, a tuple of them or, with no types given, a vector.
template <class... T>
struct ElementType {
  using type = std::tuple<Operand<T>...>;
};
template <class T>
struct ElementType<T> {
  using type = Operand<T>;
};
template <>
struct ElementType<> {
  using type = Operands;
};

/// `f` as a function of an `Element`'s operands, which owns a copy of it.
template <class Element, class F>
FlatFunction owning_function(F f) {
  return [f = std::move(f)](std::span<const AnyOperand> operands) { return flat_function<Element>(f)(operands); };
}

/// Calls `f` on an element, or if that is a tuple on its members.
template <class Element, class F>
auto call_on_element(const F& f, std::span<const AnyOperand> operands) {
  const Element element = Parts<Element>::rebuild({.outputs = {operands.begin(), operands.end()}});
  if constexpr (requires { std::tuple_size<Element>::value; }) {
    return std::apply(f, element);
  } else {
    return f(element);
  }
}

template <class Element, class F>
using ResultOn = decltype(call_on_element<Element>(std::declval<const F&>(), {}));

}  // namespace runnel::detail
