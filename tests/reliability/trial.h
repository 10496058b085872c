#pragma once

// Runs a call, and checks that it gives a result or an error.

#include "reliability/odd_call.h"

namespace runnel {

struct Outcome {
  /// Empty if the call succeeded.
  std::string error;
  /// What sets it apart from other outcomes: an error without its values, or the kind of result.
  std::string kind;
  bool timed_out = false;
};

/// These throw `std::logic_error` if Runnel blames itself, or breaks one of its rules.
Outcome try_call(const Call& call);
/// In a graph that knows only some of the sizes, with the call's gradient.
void try_with_unknown_sizes(const Call& call, Dice& dice);

/// Whether the op may take or give more than values.
bool needs_a_graph(const Op& op);

}  // namespace runnel
