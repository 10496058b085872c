#pragma once

// The numbers that optimizers, schedules and averages are set up with.

#include "runnel/functions/checks.h"
#include "runnel/functions/composing.h"
#include "runnel/graph/operators.h"

namespace runnel::train {

/// One step of an exponential moving average.
template <class Decay>
AnyOperand moved_towards(const AnyOperand& average, const AnyOperand& value, const Decay& decay) {
  return average + (value - average) * (1 - decay);
}

}  // namespace runnel::train
