#pragma once

// Embedding tables that are too large for one rank. See docs/distributed.md.

#include <functional>
#include <string_view>

#include "runnel/variables/store.h"

namespace runnel::distributed {

/// A table of which each rank has only a run of rows. A checkpoint holds the whole under one name, so it restores with
/// any number of ranks, or into a plain variable. With one rank it is a plain variable.
class ShardedTable {
 public:
  /// Like `get_variable`. A table of up to 2^24 elements has the same initial values too. A larger one calls the
  /// initializer for blocks of that size. Neither depends on the number of ranks.
  ShardedTable(Scope scope, std::string_view name, const Shape& shape, VariableOptions options = {});
  /// The same, with `get` in the place of `get_variable`, as for a layer's `Weights`.
  ShardedTable(const Shape& shape, VariableOptions options,
               const std::function<AnyVariable(const Shape&, VariableOptions)>& get);

  /// That of the whole table.
  const Shape& shape() const { return shape_; }
  /// This rank's rows, which is what its optimizer steps.
  const AnyVariable& shard() const { return shard_; }

  /// The row for each of `ids`, from whichever rank has it. All ranks must call it together, each with its own ids.
  /// The gradient goes back the same way, weighted by `BatchShare`, and is sparse.
  AnyOperand lookup(const AnyOperand& ids) const;

 private:
  Shape shape_;
  AnyVariable shard_;
};

}  // namespace runnel::distributed
