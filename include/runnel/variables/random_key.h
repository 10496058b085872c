#pragma once

// Seeds for the stateless random ops, with which a resumed run draws what an unbroken one would. See docs/variables.md.

#include <cstdint>

#include "runnel/graph/operand.h"

namespace runnel {

/// The int64[2] seed for one use of a stateless random op.
///
/// In a `VariableStore` it depends on the store's seed, on how many calls came before this one, and on the global step.
/// So each eager call gives a new key, and a graph gives new keys at each step and at each pass of a loop. With no
/// store it is new at each call or run, and a `RandomSeed` makes it repeatable.
Operand<int64_t> random_key(Scope scope);

/// While it lives, keys also depend on an integer scalar, such as a loop's pass. Without one, a graph's loop tells its
/// passes apart by counting its draws in a variable, which keeps them in order and keeps the graph from being frozen.
class RandomKeyFold {
 public:
  [[nodiscard]] RandomKeyFold(Scope scope, const AnyOperand& index);
  ~RandomKeyFold();
  RandomKeyFold(const RandomKeyFold&) = delete;
  RandomKeyFold& operator=(const RandomKeyFold&) = delete;

 private:
  friend Operand<int64_t> random_key(Scope scope);

  Environment* environment_;
  AnyOperand index_;
  int loop_;  // The depth of the loop whose passes it tells apart, or 0.
  RandomKeyFold* outer_;
};

/// Keys that are made while it lives are new each time that they are computed, though the global step stands still.
/// It is for graphs that sample. The count of draws is a variable of the store, and so is checkpointed.
class FreshRandomKeys {
 public:
  [[nodiscard]] FreshRandomKeys();
  ~FreshRandomKeys();
  FreshRandomKeys(const FreshRandomKeys&) = delete;
  FreshRandomKeys& operator=(const FreshRandomKeys&) = delete;
};

}  // namespace runnel
