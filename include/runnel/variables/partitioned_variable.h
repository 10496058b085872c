#pragma once

// A large variable as several smaller ones. See docs/variables.md.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "runnel/variables/store.h"

namespace runnel {
namespace partitioners {

/// `parts` along `axis`, or one for each index if there are fewer of those.
Partitioner fixed(int64_t parts, int axis = 0);
/// As few as keep each within `bytes`, where one index of `axis` allows it. A string counts as 16 bytes.
Partitioner max_bytes(int64_t bytes, int axis = 0);

}  // namespace partitioners

/// Variables that are consecutive pieces of one tensor along an axis. The first ones are longer by one where it does
/// not divide evenly. A checkpoint holds the whole under its name, so it restores under any partitioning, or none.
class PartitionedVariable {
 public:
  using element_type = Any;

  const std::string& name() const { return name_; }
  DType dtype() const { return parts_[0].dtype(); }
  const Shape& shape() const { return shape_; }
  int axis() const { return axis_; }
  /// "NAME/part_0", "NAME/part_1" and so on. These are what optimizers and embedding look-ups take.
  const std::vector<AnyVariable>& parts() const { return parts_; }

  /// The parts, joined.
  AnyOperand read() const;

 private:
  friend PartitionedVariable get_partitioned_variable(Scope scope, std::string_view name, const Shape& shape,
                                                      Partitioner partitioner, VariableOptions options);
  PartitionedVariable() = default;

  std::string name_;
  Shape shape_;
  int axis_ = 0;
  std::vector<AnyVariable> parts_;
};

/// Like `get_variable`, and with the same initial values. With no `partitioner` it takes that of the `VariableScope`.
PartitionedVariable get_partitioned_variable(Scope scope, std::string_view name, const Shape& shape,
                                             Partitioner partitioner = nullptr, VariableOptions options = {});

}  // namespace runnel
