#pragma once

// The one loop under every driver and decoder.

#include <functional>
#include <vector>

#include "runnel/graph/operand.h"

namespace runnel::rnn {

struct Pass {
  std::vector<AnyOperand> carried;
  /// Each has the same shape at every pass.
  std::vector<AnyOperand> recorded;
};

struct Scan {
  /// An int32 scalar: the most passes.
  AnyOperand steps;
  /// Each has `steps` rows, of which a pass gets one.
  std::vector<AnyOperand> inputs;
  std::vector<AnyOperand> carried;
  /// Counts the time down. What is recorded is still in the order of time.
  bool backwards = false;
  /// Optional: a boolean scalar that ends the loop early when it is false.
  std::function<AnyOperand(const std::vector<AnyOperand>& carried)> goes_on;
  /// Its random keys differ from pass to pass.
  std::function<Pass(const AnyOperand& time, const std::vector<AnyOperand>& rows,
                     const std::vector<AnyOperand>& carried)>
      body;
};

/// Gives what the last pass carried, and what all recorded, stacked along a new first axis. If there may be no pass,
/// the recorded sizes that a graph does not know must be on the first axis, and be `batch_size`.
Pass run_scan(const Scan& scan, const AnyOperand& batch_size);

}  // namespace runnel::rnn
