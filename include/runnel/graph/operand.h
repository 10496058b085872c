#pragma once

#include <initializer_list>
#include <iosfwd>
#include <memory>
#include <span>
#include <string>

#include "runnel/base/lifetime.h"
#include "runnel/graph/node.h"

namespace runnel {

class DeviceTensor;
class Environment;
class Subscript;

/// Where a source, an op with no inputs, goes. The guards of scope.h say how it is named and placed.
class Scope {
 public:
  Scope(Environment& environment) : environment_(&environment) {}

  Environment& environment() const { return *environment_; }

 private:
  Environment* environment_;
};

/// The element type of an operand whose type is known only at run time.
struct Any {};

template <class T = Any>
class Operand;
/// An operand of any element type.
using AnyOperand = Operand<Any>;

/// A cheap handle to a tensor: an output of a graph's node, or an eager value.
template <>
class Operand<Any> {
 public:
  using element_type = Any;

  /// No operand at all.
  Operand() = default;
  explicit Operand(Endpoint endpoint);
  Operand(Environment& eager, std::shared_ptr<const Tensor> value);
  Operand(Environment& eager, const std::shared_ptr<DeviceTensor>& value);

  bool valid() const { return environment_ != nullptr; }
  /// Throws `FailedPrecondition` once that has been destroyed.
  Environment& environment() const {
    if (!valid() || lifetime_.has_ended()) throw_no_environment();
    return *environment_;
  }
  Scope scope() const { return environment(); }
  DType dtype() const { return value_ ? value_->dtype() : endpoint().info().dtype; }
  /// In a graph it may be partial.
  const Shape& shape() const { return value_ ? value_->shape() : endpoint().info().shape; }

  bool is_eager() const { return value_ != nullptr; }
  /// An eager operand's value, in the host's memory. One that is on a GPU is waited for and fetched, once. Throws for a
  /// graph's operand.
  const Tensor& tensor() const { return value_ && !on_device_ ? *value_ : fetched(); }
  /// Whether an eager operand's value is in a GPU's memory.
  bool is_on_gpu() const { return on_device_ != nullptr; }
  /// Null unless it is.
  std::shared_ptr<DeviceTensor> device_tensor() const { return {value_, on_device_}; }
  /// The same for copies of an eager operand, and for no other while they live.
  const void* identity() const { return value_.get(); }
  /// A graph operand's node and output. Throws for an eager one.
  Endpoint endpoint() const;

  /// The same operand with a static type. Throws `InvalidArgument` unless the elements are `T`s.
  template <class T>
  Operand<T> as() const {
    return Operand<T>(*this);
  }

  /// NumPy's indexing: `x[0]`, `x[{ellipsis, Slice{.step = -1}, new_axis}]`. See slicing.h.
  AnyOperand operator[](const Subscript& subscript) const;
  AnyOperand operator[](std::initializer_list<Subscript> subscripts) const;

 protected:
  [[noreturn]] void throw_wrong_type(DType wanted) const;

 private:
  [[noreturn]] void throw_no_environment() const;
  const Tensor& fetched() const;

  Environment* environment_ = nullptr;
  detail::Lifetime::Token lifetime_;
  Endpoint endpoint_;
  /// For a value on a device it has only the type and the shape, and keeps `on_device_` alive.
  std::shared_ptr<const Tensor> value_;
  DeviceTensor* on_device_ = nullptr;
};

/// An operand whose element type the compiler checks.
template <class T>
class Operand : public AnyOperand {
  static_assert(Element<T>, "an operand's elements must be of a type that tensors can hold");

 public:
  using element_type = T;

  Operand() = default;
  /// Throws `InvalidArgument` unless the elements are `T`s. An empty operand stays empty.
  explicit Operand(AnyOperand operand) : AnyOperand(std::move(operand)) {
    if (valid() && dtype() != dtype_of<T>) throw_wrong_type(dtype_of<T>);
  }
  template <Element Other>
  Operand(const Operand<Other>&) = delete;  // Use `cast`.

  /// An eager operand's elements, which last as long as it or a copy of it does.
  std::span<const T> values() const { return tensor().template values<T>(); }
  /// An eager operand's only element.
  T item() const { return tensor().template item<T>(); }

  Operand operator[](const Subscript& subscript) const { return Operand(AnyOperand::operator[](subscript)); }
  Operand operator[](std::initializer_list<Subscript> subscripts) const {
    return Operand(AnyOperand::operator[](subscripts));
  }
};

/// An eager operand's tensor, or "'dense/MatMul:0' float32[2, ?]".
std::string to_string(const AnyOperand& operand);
std::ostream& operator<<(std::ostream& stream, const AnyOperand& operand);

/// A node as something to run or to wait for. It is empty in eager execution, where the op has already run.
class Operation {
 public:
  Operation() = default;
  explicit Operation(const Node& node);

  /// Throws `FailedPrecondition` once its graph has been destroyed.
  const Node* node() const;

 private:
  const Node* node_ = nullptr;
  detail::Lifetime::Token lifetime_;
};

}  // namespace runnel

template <class T>
struct fmt::formatter<runnel::Operand<T>> : runnel::ToStringFormatter {};
