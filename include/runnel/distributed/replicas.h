#pragma once

// Data-parallel training: each rank has a replica of the model, and a batch of its own. See docs/distributed.md.

#include <cstdint>
#include <span>
#include <vector>

#include "runnel/distributed/collectives.h"
#include "runnel/graph/gradient.h"
#include "runnel/variables/variable.h"

namespace runnel::distributed {

/// Options of `average_gradients` and `Optimizer::across_ranks`.
struct AveragingOptions {
  /// Dense gradients are sent together until they have this many bytes. Larger buckets take fewer messages, and smaller
  /// ones can leave earlier in the backward pass.
  int64_t bucket_bytes = int64_t{4} << 20;
};

/// While it lives, this rank counts in proportion to its examples, and not equally, in the gradients that its thread
/// averages. Make it before the forward pass, from a scalar. A rank that has no batch takes the step on any other, with
/// 0 examples, and then counts for nothing.
class BatchShare {
 public:
  [[nodiscard]] explicit BatchShare(const AnyOperand& examples);
  ~BatchShare();
  BatchShare(const BatchShare&) = delete;
  BatchShare& operator=(const BatchShare&) = delete;

  /// This rank's part of the step, from 0 to 1, as a float64 scalar. With no guard, all ranks have the same.
  static AnyOperand current(Scope scope);
};

/// The mean of each variable's gradient over the ranks, weighted by `BatchShare`.
///
/// One that is sparse on all the ranks that have it stays so. A rank that lacks one counts as zeros, and if all lack
/// it, it stays invalid. Throws `InvalidArgument`, with both shapes, if the ranks' variables differ. In a graph the
/// ranks find that out as they build.
std::vector<Gradient> average_gradients(std::span<const Gradient> gradients, const std::vector<AnyVariable>& variables,
                                        AveragingOptions options = {});

/// Sets each variable to its mean over the ranks, weighted by `BatchShare`. It passes over the shards of tables,
/// and changes nothing if no rank has examples.
Operation average_variables(Scope scope, const std::vector<AnyVariable>& variables);

/// Gives each variable the value that the chief's has. It passes over strings and the shards of tables. Throws
/// `InvalidArgument`, with both shapes, if the ranks' variables differ.
Operation broadcast_variables(Scope scope, std::vector<AnyVariable> variables);

}  // namespace runnel::distributed
