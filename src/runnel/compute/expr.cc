#include "runnel/compute/expr.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "runnel/compute/scalar_op.h"

namespace runnel {
namespace {

class Substitution {
 public:
  explicit Substitution(std::span<const Expr> inputs) : inputs_(inputs) {}

  Expr operator()(const Expr& recipe) {
    if (recipe.op() == ScalarOp::input) return inputs_[recipe.input_index()];
    if (recipe.op() == ScalarOp::constant) return recipe;
    if (const auto found = done_.find(recipe.identity()); found != done_.end()) return found->second;
    std::vector<Expr> args;
    args.reserve(recipe.args().size());
    for (const Expr& arg : recipe.args()) args.push_back((*this)(arg));
    return done_.emplace(recipe.identity(), Expr::apply(recipe.op(), recipe.dtype(), std::move(args))).first->second;
  }

 private:
  std::span<const Expr> inputs_;
  std::unordered_map<const void*, Expr> done_;
};

bool node_can_fail(const Expr& node) {
  if (!integers.contains(node.dtype())) return false;
  const ScalarOp op = node.op();
  if (op == ScalarOp::pow) return signed_integers.contains(node.dtype());
  return op == ScalarOp::div || op == ScalarOp::floor_div || op == ScalarOp::floor_mod;
}

bool any_can_fail(const Expr& recipe, std::unordered_set<const void*>& seen) {
  if (recipe.args().empty() || !seen.insert(recipe.identity()).second) return false;
  return node_can_fail(recipe) ||
         std::ranges::any_of(recipe.args(), [&](const Expr& arg) { return any_can_fail(arg, seen); });
}

}  // namespace

Expr::Expr(Node node) : node_(std::make_shared<const Node>(std::move(node))) {}

Expr Expr::input(int index, DType dtype) { return Expr({.op = ScalarOp::input, .dtype = dtype, .input_index = index}); }

Expr Expr::constant(double value, DType dtype) {
  return Expr({.op = ScalarOp::constant, .dtype = dtype, .constant_value = value});
}

Expr Expr::apply(ScalarOp op, DType dtype, std::vector<Expr> args) {
  return Expr({.op = op, .dtype = dtype, .args = std::move(args)});
}

std::vector<Expr> substitute(std::span<const Expr> recipes, std::span<const Expr> inputs) {
  Substitution replace(inputs);
  std::vector<Expr> results;
  results.reserve(recipes.size());
  for (const Expr& recipe : recipes) results.push_back(replace(recipe));
  return results;
}

bool can_fail(const Expr& recipe) {
  std::unordered_set<const void*> seen;
  return any_can_fail(recipe, seen);
}

}  // namespace runnel
