#pragma once

// Tensor lists whose every use is inside one trace. They leave nothing behind but the arrays of their elements.

#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "runnel/compiler/trace.h"

namespace runnel {

struct TracedList {
  DType dtype;
  Shape element_shape;  // Perhaps partial.
  /// One with no array reads as zeros, of its own shape if that is known.
  std::vector<View> elements;
  int64_t max_size = unknown;
};

/// What a value of a program is during a trace. It is dead if it is neither an array nor a list.
struct TracedValue {
  View view;
  std::shared_ptr<TracedList> list;

  bool is_dead() const { return view.array == no_array && !list; }
};

/// A list that was made from constants has been folded into one. These are the lists behind such constants of a trace.
using UnfoldedLists = std::unordered_map<ArrayId, std::shared_ptr<TracedList>>;

/// Whether `trace_list_op` knows the instruction's op.
bool is_list_op(const Instruction& instruction);

/// The outputs of such an instruction. A list that only `inputs` holds is changed in place. It throws for anything
/// unusual, such as an index that is not known or not in range, which is then left to the op's kernel.
std::vector<TracedValue> trace_list_op(const Instruction& instruction, std::span<TracedValue> inputs, Trace& trace,
                                       UnfoldedLists& unfolded);

}  // namespace runnel
