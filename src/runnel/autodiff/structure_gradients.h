#pragma once

// The gradients of control flow, and of whatever else is not an op's own.

#include "runnel/graph/gradient_context.h"

namespace runnel {

struct ForwardOp;

void call_gradient(GradientContext& g);
/// Of `If` and `Case`.
void branch_gradient(GradientContext& g);
void while_gradient(GradientContext& g);
/// Of all that lies between a loop's `Enter`s and its `Exit`s.
void frame_gradient(GradientContext& g, const ForwardOp& frame);
void switch_gradient(GradientContext& g);
void merge_gradient(GradientContext& g);

/// Whether these are the attributes of the op that `with_gradient` adds.
bool has_given_gradient(const Attrs& attrs);
void given_gradient(GradientContext& g);

}  // namespace runnel
