#pragma once

// TensorFlow 1's loops and conditionals, spelled out as it would build them.

#include <functional>
#include <vector>

#include "runnel/graph/operand.h"

namespace runnel {

using FrameValues = std::vector<AnyOperand>;

/// A loop of `Enter` and `Exit` that makes `passes` passes. `body` is given the state, with the number of the pass
/// after it, and what stands for `constants` inside the loop. It gives the next state.
FrameValues frame_loop(int passes, FrameValues state, const FrameValues& constants,
                       const std::function<FrameValues(const FrameValues& state, const FrameValues& constants)>& body);

/// A conditional of `Switch` and `Merge`. Each branch is given what stands for `inputs` inside it.
AnyOperand switch_and_merge(const AnyOperand& predicate, const FrameValues& inputs,
                            const std::function<AnyOperand(const FrameValues&)>& if_true,
                            const std::function<AnyOperand(const FrameValues&)>& if_false);

}  // namespace runnel
