#pragma once

// Gradient transforms that clip: `train::Adam(1e-3).with(train::clip_by_global_norm(1))`.
// A sparse gradient is clipped as its dense form would be.

#include "runnel/train/optimizer.h"

namespace runnel::train {

/// Clamps each element of each gradient.
GradientTransform clip_by_value(double low, double high);
/// Scales down each gradient whose Euclidean norm is over `max_norm`.
GradientTransform clip_by_norm(double max_norm);
/// Scales down each gradient whose Euclidean norm over its number of elements is over `max_norm`.
GradientTransform clip_by_average_norm(double max_norm);
/// Scales all the gradients by one factor, so that their norm together is at most `max_norm`.
GradientTransform clip_by_global_norm(double max_norm);

}  // namespace runnel::train
