#pragma once

#include <memory>
#include <span>

#include "runnel/graph/node.h"

namespace runnel {

class Environment;

/// The element type of an operand whose type is known only at run time.
struct Any {};

template <class T = Any>
class Operand;
using AnyOperand = Operand<Any>;

/// A cheap handle to a tensor: an output of a graph's node, or an eager value.
template <>
class Operand<Any> {
 public:
  /// No operand at all.
  Operand() = default;
  explicit Operand(Endpoint endpoint);
  Operand(Environment& eager, std::shared_ptr<const Tensor> value) : environment_(&eager), value_(std::move(value)) {}

  bool valid() const { return environment_ != nullptr; }
  Environment& environment() const;
  DType dtype() const;
  /// In a graph it may be partial.
  const Shape& shape() const;

  bool is_eager() const { return value_ != nullptr; }
  /// An eager operand's value. Copies of the operand give the same address. Throws for a graph's.
  const Tensor& tensor() const;
  /// A graph operand's node and output. Throws for an eager one.
  Endpoint endpoint() const;

 private:
  Environment* environment_ = nullptr;
  Endpoint endpoint_;
  std::shared_ptr<const Tensor> value_;
};

/// An operand whose element type the compiler checks.
template <class T>
class Operand : public AnyOperand {
 public:
  Operand() = default;
  /// Throws `InvalidArgument` unless the elements are `T`s.
  explicit Operand(AnyOperand operand);
};

/// A node as something to run or to wait for. It is empty in eager execution, where the op has already run.
class Operation {
 public:
  Operation() = default;
  explicit Operation(const Node& node) : node_(&node) {}

  const Node* node() const { return node_; }

 private:
  const Node* node_ = nullptr;
};

}  // namespace runnel
