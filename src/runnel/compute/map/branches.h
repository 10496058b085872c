#pragma once

#include <span>

#include "runnel/base/function_ref.h"
#include "runnel/compute/map/values.h"

namespace runnel::map {

/// Finds the costly values that only one side of a `select` needs, so that a block which never takes that side can skip
/// them. A branch's condition comes before all of its values.
class Branches {
 public:
  /// The branch of what is always needed.
  static constexpr int trunk = 0;

  using Cost = int64_t (*)(const Value&);
  struct Branch {
    int parent;
    int condition;
    bool wanted;

    bool operator==(const Branch&) const = default;
  };

  Branches(std::span<const Value> values, FunctionRef<bool(int)> is_always_needed, Cost cycles_of);

  int of(int value) const { return of_values_.empty() ? trunk : of_values_[value]; }
  const Branch& operator[](int branch) const { return branches_[branch]; }

 private:
  int find_or_add(const Branch& branch);
  int common_ancestor(int a, int b) const;
  void merge_cheap_ones(std::span<const Value> values, Cost cycles_of);

  SmallVector<Branch, 8> branches_{Branch{trunk, Value::none, true}};  // Each comes after its parent.
  SmallVector<int, 16> of_values_;
};

}  // namespace runnel::map
