#pragma once

// Recipes as a flat list, in which equal values appear once and 16-bit floats are computed as float32.

#include <array>
#include <cstddef>
#include <span>

#include "runnel/base/small_vector.h"
#include "runnel/compute/expr.h"
#include "runnel/compute/map/loops.h"

namespace runnel::map {

/// Room for one element of any type.
struct alignas(8) Cell {
  std::array<std::byte, 16> bytes{};

  /// `number`, converted to `dtype`.
  static Cell of(double number, DType dtype);
};

struct Value {
  static constexpr int none = -1;

  ScalarOp op;
  DType dtype;
  std::array<int, 3> args{none, none, none};  // Earlier values.
  int input = 0;
  double constant = 0;
  Loop loop = nullptr;  // Null for an input or a constant.

  std::span<const int> used_args() const { return {args.begin(), std::ranges::find(args, none)}; }
};

/// The type that arithmetic on `dtype` is done in.
DType computed_type(DType dtype);

class ValueList {
 public:
  /// Gives the number of the recipe's value, which is float32 if it is a 16-bit float that has not been rounded yet.
  int add(const Expr& recipe);
  /// The value as a `dtype`.
  int cast(int value, DType dtype);
  /// A new value that is equal to `value`, in memory of its own.
  int copy(int value);

  std::span<const Value> values() const { return values_; }

 private:
  struct Seen {
    const void* recipe;
    int value;
  };

  int add_operation(const Expr& recipe);
  int add_rounded(const Expr& recipe) { return cast(add(recipe), unquantized(recipe.dtype())); }
  int intern(const Value& value);

  SmallVector<Value, 8> values_;
  SmallVector<Seen, 8> seen_;
};

}  // namespace runnel::map
