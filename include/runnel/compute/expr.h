#pragma once

// Recipes for elementwise arithmetic, as graphs of scalar operations.

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "runnel/tensor/dtype.h"

namespace runnel {

enum class ScalarOp : uint8_t;

/// An immutable node of a recipe. Arguments that are used twice are shared, not repeated.
class Expr {
 public:
  /// The element of the `index`th array that the recipe runs over.
  static Expr input(int index, DType dtype);
  /// `value`, converted to `dtype`.
  static Expr constant(double value, DType dtype);
  static Expr apply(ScalarOp op, DType dtype, std::vector<Expr> args);

  ScalarOp op() const { return node_->op; }
  DType dtype() const { return node_->dtype; }
  std::span<const Expr> args() const { return node_->args; }
  int input_index() const { return node_->input_index; }
  double constant_value() const { return node_->constant_value; }
  /// The same for copies of one node, and different otherwise.
  const void* identity() const { return node_.get(); }

 private:
  struct Node {
    ScalarOp op;
    DType dtype;
    std::vector<Expr> args;
    int input_index = 0;
    double constant_value = 0;
  };
  explicit Expr(Node node);

  std::shared_ptr<const Node> node_;
};

/// `recipes` with each input replaced by the element of `inputs` that it numbers. What was shared stays shared.
std::vector<Expr> substitute(std::span<const Expr> recipes, std::span<const Expr> inputs);

/// Whether running `recipe` can throw, as an integer division by zero does. Such a recipe is never fused, so that the
/// error names its own node.
bool can_fail(const Expr& recipe);

}  // namespace runnel
