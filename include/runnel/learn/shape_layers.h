#pragma once

// Layers that reshape, convert or merge. Any other op is a lambda: `[](auto x) { return transpose(x, {0, 2, 1}); }`.

#include "runnel/learn/layer.h"

namespace runnel::learn {

/// Joins all axes after the batch into one.
Layer flatten();
/// Gives each example this shape, in which one size may be -1.
Layer reshape(Shape shape);
/// `x * scale + offset`, after making integers float32: `rescaling(1.0 / 255)`.
Layer rescaling(double scale, double offset = 0);

/// Joins its inputs along an axis that they have.
Layer concatenate(int64_t axis = -1);
/// The sum of its inputs, which broadcast.
Layer add();
/// Their product.
Layer multiply();

}  // namespace runnel::learn
