#pragma once

// The limits on a program. Inlining can grow a small file exponentially, so that is counted before it is done.

#include <string>
#include <unordered_map>

#include "runnel/graph/graph.h"

namespace runnel {

/// Regions are walked by recursion. Real models nest calls and loops a few dozen deep.
inline constexpr int max_nesting = 200;

/// Throws `ResourceExhausted` if a program may not have that many values.
void check_value_count(double count);

/// Counts the nodes that functions have once their calls are inlined, including any that a run would not reach.
class InlinedSizes {
 public:
  double of(const Graph& library, const FunctionName& function, int depth = 0);

 private:
  std::unordered_map<std::string, double> sizes_;
};

}  // namespace runnel
