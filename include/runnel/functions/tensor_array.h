#pragma once

// An array of tensors, which also serves as a stack. It is how a loop reads and collects one tensor on each pass.
//
//   auto [count, squares] = while_loop(std::tuple{constant(scope, 0), TensorArray<float>(scope, n, {})},
//                                      [&](auto i, auto) { return i < n; },
//                                      [&](auto i, auto array) { return std::tuple{i + 1, array.write(i, x * x)}; });
//   Operand<float> all = squares.stack();

#include <tuple>
#include <utility>

#include "runnel/functions/nested.h"
#include "runnel/graph/literal.h"

namespace runnel {
namespace detail {

/// `TensorArray` with its element type as a value.
struct UntypedArray {
  static UntypedArray reserve(Scope scope, const Literal& size, const Literal& element_shape, DType dtype);
  static UntypedArray reserve(Scope scope, const Literal& size, const Shape& element_shape, DType dtype);
  static UntypedArray empty(Scope scope, const Shape& element_shape, int64_t max_size, DType dtype);
  static UntypedArray unstack(const AnyOperand& tensor);
  static UntypedArray split(const AnyOperand& tensor, const Literal& lengths);

  AnyOperand size() const;
  AnyOperand read(const Literal& index) const;
  AnyOperand gather(const Literal& indices) const;
  AnyOperand stack(int64_t size) const;
  AnyOperand concat() const;
  UntypedArray write(const Literal& index, const Literal& value, bool grows) const;
  UntypedArray scatter(const Literal& indices, const Literal& rows) const;
  UntypedArray resize(const Literal& size) const;
  UntypedArray push(const Literal& value) const;
  std::pair<UntypedArray, AnyOperand> pop() const;

  Operand<Variant> handle;
  DType dtype = DType::invalid;
};

}  // namespace detail

/// An array of tensors of one type. It is a value: a change gives a new array, which reuses the old one's memory in a
/// graph. Gradients flow through it. An element that was never written reads as zeros.
///
/// A loop or a branch can carry it, alone or in a tuple with operands. One of `Any` elements travels as its `handle()`.
template <class T = Any>
class TensorArray {
 public:
  /// `size` unwritten elements. Their shape, which may be partial, is what a graph knows of the results of reads.
  TensorArray(Scope scope, const Literal& size, const Shape& element_shape = Shape::unknown_rank(),
              DType dtype = dtype_of<T>)
      : array_(Untyped::reserve(scope, size, element_shape, dtype)) {}
  /// The same, with the elements' shape given by an integer vector, such as `shape(x)`.
  template <class Index>
  TensorArray(Scope scope, const Literal& size, const Operand<Index>& element_shape, DType dtype = dtype_of<T>)
      : array_(Untyped::reserve(scope, size, Literal(element_shape), dtype)) {}
  /// The array behind a `handle()`.
  explicit TensorArray(const AnyOperand& handle, DType dtype = dtype_of<T>) : array_{handle.as<Variant>(), dtype} {}

  /// An array to `push` to. A push beyond `max_size` elements is an error.
  static TensorArray empty(Scope scope, const Shape& element_shape = Shape::unknown_rank(), int64_t max_size = unknown,
                           DType dtype = dtype_of<T>) {
    return TensorArray(Untyped::empty(scope, element_shape, max_size, dtype));
  }
  /// An element for each index of the first axis of `tensor`.
  static TensorArray unstack(const Operand<T>& tensor) { return TensorArray(Untyped::unstack(tensor)); }
  /// Cuts `tensor` along its first axis, into elements of these `lengths`.
  static TensorArray split(const Operand<T>& tensor, const Literal& lengths) {
    return TensorArray(Untyped::split(tensor, lengths));
  }

  /// The tensor list, which the `tensor_list_*` ops take.
  const Operand<Variant>& handle() const { return array_.handle; }
  /// The elements' type.
  DType dtype() const { return array_.dtype; }
  /// The number of elements, written or not.
  Operand<int32_t> size() const { return Operand<int32_t>(array_.size()); }

  /// One element.
  Operand<T> read(const Literal& index) const { return Operand<T>(array_.read(index)); }
  /// Some elements, along a new first axis.
  Operand<T> gather(const Literal& indices) const { return Operand<T>(array_.gather(indices)); }
  /// All the elements, along a new first axis. A `size` is checked, and lets a graph know that axis.
  Operand<T> stack(int64_t size = unknown) const { return Operand<T>(array_.stack(size)); }
  /// All the elements, joined along their first axis.
  Operand<T> concat() const { return Operand<T>(array_.concat()); }

  /// The array with one element replaced. An index past the end is an error.
  [[nodiscard]] TensorArray write(const Literal& index, const Literal& value) const {
    return TensorArray(array_.write(index, value, false));
  }
  /// Like `write`, but an index past the end makes the array longer.
  [[nodiscard]] TensorArray write_growing(const Literal& index, const Literal& value) const {
    return TensorArray(array_.write(index, value, true));
  }
  /// The array with each of `rows` at its index. It grows if need be.
  [[nodiscard]] TensorArray scatter(const Literal& indices, const Literal& rows) const {
    return TensorArray(array_.scatter(indices, rows));
  }
  /// The array cut short, or lengthened with unwritten elements.
  [[nodiscard]] TensorArray resize(const Literal& size) const { return TensorArray(array_.resize(size)); }
  /// The array with one more element at its end.
  [[nodiscard]] TensorArray push(const Literal& value) const { return TensorArray(array_.push(value)); }
  /// The array without its last element, and that element.
  [[nodiscard]] std::tuple<TensorArray, Operand<T>> pop() const {
    auto [rest, last] = array_.pop();
    return {TensorArray(std::move(rest)), Operand<T>(std::move(last))};
  }

 private:
  using Untyped = detail::UntypedArray;

  explicit TensorArray(Untyped array) : array_(std::move(array)) {}

  Untyped array_;
};

namespace detail {

template <Element T>
struct Parts<TensorArray<T>> {
  static Operands flatten(const TensorArray<T>& value) { return {value.handle()}; }
  static TensorArray<T> rebuild(const Results& flat) { return TensorArray<T>(flat.outputs[0]); }
};

}  // namespace detail
}  // namespace runnel
