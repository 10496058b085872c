#include "runnel/compute/map/branches.h"

#include <algorithm>

namespace runnel::map {

Branches::Branches(std::span<const Value> values, FunctionRef<bool(int)> is_always_needed, Cost cycles_of) {
  if (std::ranges::find(values, ScalarOp::select, &Value::op) == values.end()) return;
  constexpr int unused = -1;
  of_values_.resize(values.size(), unused);
  for (int i = static_cast<int>(values.size()) - 1; i >= 0; --i) {
    const Value& value = values[i];
    // Integer arithmetic may throw, and must do so whichever side is taken.
    if (of_values_[i] == unused || is_always_needed(i) || integers.contains(value.dtype)) of_values_[i] = trunk;
    for (size_t position = 0; position < value.used_args().size(); ++position) {
      const bool is_side = value.op == ScalarOp::select && position > 0;
      const int user = is_side ? find_or_add({of_values_[i], value.args[0], position == 1}) : of_values_[i];
      int& branch = of_values_[value.args[position]];
      branch = branch == unused ? user : common_ancestor(branch, user);
    }
  }
  merge_cheap_ones(values, cycles_of);
}

int Branches::find_or_add(const Branch& branch) {
  const auto found = std::ranges::find(branches_, branch) - branches_.begin();
  if (found == std::ssize(branches_)) branches_.push_back(branch);
  return static_cast<int>(found);
}

int Branches::common_ancestor(int a, int b) const {
  while (a != b) {
    int& later = a > b ? a : b;
    later = branches_[later].parent;
  }
  return a;
}

/// A test has its own cost, and breaks a chain in two.
void Branches::merge_cheap_ones(std::span<const Value> values, Cost cycles_of) {
  constexpr int64_t worth_a_test = 32;
  SmallVector<int64_t, 8> cycles(branches_.size());
  for (size_t i = 0; i < values.size(); ++i) cycles[of_values_[i]] += values[i].loop ? cycles_of(values[i]) : 0;
  for (size_t branch = branches_.size() - 1; branch > trunk; --branch)
    cycles[branches_[branch].parent] += cycles[branch];
  for (int& branch : of_values_) {
    while (branch != trunk && cycles[branch] < worth_a_test) branch = branches_[branch].parent;
  }
}

}  // namespace runnel::map
