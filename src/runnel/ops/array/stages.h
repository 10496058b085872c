#pragma once

// Stages that many ops share. Each `add` function gives the number of its result.

#include <functional>

#include "runnel/graph/work.h"

namespace runnel {

/// The types that a device can compute with.
inline constexpr DTypeSet real_numbers = floats | integers;

using MakeStages = std::function<std::optional<Stages>(const ShapeContext&)>;

/// Leaves the op to its kernel where an input, a variable or an output is empty.
MakeStages unless_empty(MakeStages make);

/// For a resource variable, that of its contents.
TensorSpec spec_of_input(const ShapeContext& c, int input);
/// Of an input of the op, or of the result of a stage.
TensorSpec spec_of_array(const ShapeContext& c, const Stages& stages, int array);

/// The array itself, if it has that type.
int add_cast(const ShapeContext& c, Stages& stages, int array, DType dtype);
/// An array of `shape` that is full of the only element of `value`.
int add_fill(const ShapeContext& c, Stages& stages, int value, const Shape& shape);
/// The int64 numbers from 0 up to `count`.
int add_counting(Stages& stages, int64_t count);

/// Gives the int64 row that each index stands for, or a negative number for none. It throws what the op would.
using FindRows = std::function<Tensor(const Tensor& indices, ThreadPool& pool)>;

// A device cannot throw, so the host looks through the indices, which it usually has already.

/// The picks of a `PickRows`.
int add_picks(Stages& stages, int indices, int64_t count, FindRows find);
/// The moves of a `PlaceRows`, which keep the order of the updates to each row.
int add_moves(Stages& stages, int indices, int64_t count, FindRows find);

}  // namespace runnel
