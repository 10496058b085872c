#pragma once

// The gradient functions of the ops that call functions, and of conditionals.

namespace runnel {

class GradientContext;

/// For `PartitionedCall`, `If`, `Case`, `While` and their stateful or stateless twins.
void structure_gradient(GradientContext& g);
void switch_gradient(GradientContext& g);
void merge_gradient(GradientContext& g);

}  // namespace runnel
