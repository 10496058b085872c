#pragma once

// What an optimizer does besides its steps when it works across ranks.

#include <map>
#include <mutex>
#include <vector>

#include "runnel/autodiff/forward_ops.h"
#include "runnel/train/optimizer.h"

namespace runnel::train {

/// Copies of an optimizer share one.
class Replication {
 public:
  explicit Replication(distributed::AveragingOptions options) : options(options) {}

  /// Sees to it that these, and the other variables of their store, start with the chief's values: in a graph as a part
  /// of its initializer, and eagerly now. It does so once for each.
  void start_alike(const std::vector<AnyVariable>& variables);

  const distributed::AveragingOptions options;

 private:
  bool is_first_use(const AnyVariable& variable);

  std::mutex mutex_;
  /// Holding each keeps the address in its key from being reused.
  std::map<OperandId, AnyVariable> eager_variables_;
};

/// `transform`, for the gradients of these variables. Where one is a shard, it is shown the whole table's gradient, or
/// else a norm would differ from rank to rank and the replicas would part.
std::vector<Gradient> transform_whole_tables(const GradientTransform& transform, std::vector<Gradient> gradients,
                                             const std::vector<AnyVariable>& variables);

/// Throws `Unimplemented` if `variable` is a shard. For an algorithm that needs more than each element on its own.
void check_not_shard(const AnyVariable& variable, std::string_view optimizer);

}  // namespace runnel::train
