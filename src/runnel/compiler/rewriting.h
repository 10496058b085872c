#pragma once

// What the rewrites of a trace have in common.

#include <optional>
#include <span>
#include <vector>

#include "runnel/compiler/trace.h"
#include "runnel/compute/product/partition.h"

namespace runnel {

inline constexpr int no_task = -1;

/// For each array, the position of the task that writes it, or `no_task`.
std::vector<int> find_producers(const Trace& trace);

/// Whether the task has to keep its order among the others of which this is true.
bool has_effect(const Trace& trace, const Task& task);

/// Whether the task is a product whose input 1 is worth preparing ahead.
bool may_pack_weights(const Task& task);

/// For each array, how many such products read it so.
std::vector<int> count_uses_as_weights(const Trace& trace);

/// Whether the copy takes consecutive elements, in order.
bool is_contiguous(const Copy& copy);

/// Roughly how long the task takes on one core.
double estimate_cycles(const Trace& trace, const Task& task);

/// Appends tasks to a list, and their results to the trace's arrays.
class TaskWriter {
 public:
  TaskWriter(Trace& trace, std::vector<Task>& tasks, const Instruction* origin)
      : trace_(trace), tasks_(tasks), origin_(origin) {}

  /// The result is `into`, or else a new array of `size` elements.
  ArrayId add(Primitive primitive, std::vector<ArrayId> inputs, DType dtype, int64_t size, ArrayId into = no_array);
  /// Some consecutive elements of an array, or the array itself if that is all of them.
  ArrayId slice(ArrayId array, Range elements, ArrayId into = no_array);
  /// The elements of the pieces, one after another.
  ArrayId concat(std::vector<ArrayId> pieces, ArrayId into = no_array);
  /// The sum of arrays of one size.
  ArrayId sum(std::vector<ArrayId> terms, ArrayId into = no_array);
  /// The sum of the rows of a matrix, each divided by `divisor`.
  ArrayId sum_rows(ArrayId matrix, int64_t columns, double divisor = 1, ArrayId into = no_array);

  Task& last() { return tasks_.back(); }

 private:
  Trace& trace_;
  std::vector<Task>& tasks_;
  const Instruction* origin_;
};

}  // namespace runnel
