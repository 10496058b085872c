#pragma once

#include <string_view>

#include "runnel/graph/bound_op.h"
#include "runnel/ops/data/source.h"

namespace runnel::datasets {

/// A pure op that a dataset applies by itself, with no function around it. Many threads may call it at a time.
class LoneOp {
 public:
  /// `attrs` must hold all that the op's types depend on.
  LoneOp(std::string_view name, Attrs attrs);

  Element operator()(Element inputs) const;

 private:
  BoundOp op_;
  mutable Resources no_resources_;
};

}  // namespace runnel::datasets
