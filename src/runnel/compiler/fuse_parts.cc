// A contiguous slice needs no copy if it is read where it lies, and a concatenation none if its pieces are written
// where they belong.

#include <algorithm>

#include "runnel/compiler/fuse.h"
#include "runnel/compiler/rewriting.h"

namespace runnel {
namespace {

bool may_become_part(const Array& array) {
  return array.source == Array::Source::computed && !array.is_steady && !array.escapes && array.whole == no_array &&
         is_plain(array.dtype) && array.shape.size() > 0;
}

bool read_in_place(Trace& trace, const Task& task) {
  const Copy* copy = task.as<Copy>();
  if (!copy || !is_contiguous(*copy) || !may_become_part(trace.arrays[task.outputs[0]])) return false;
  Array& part = trace.arrays[task.outputs[0]];
  part.whole = task.inputs[0];
  part.offset = copy->from.offset * size_of(part.dtype);
  return true;
}

/// Pieces that cannot move are copied, unless most of them would be.
bool write_in_place(Trace& trace, const Task& task, const std::vector<bool>& is_movable, std::vector<Task>& tasks) {
  const Concat* concat = task.as<Concat>();
  if (!concat || concat->rows != 1 || task.is_steady) return false;
  const auto can_move = [&](ArrayId piece) { return is_movable[piece] && may_become_part(trace.arrays[piece]); };
  if (2 * std::ranges::count_if(task.inputs, can_move) < std::ssize(task.inputs)) return false;
  size_t offset = 0;
  for (ArrayId piece : task.inputs) {
    const int64_t size = trace.arrays[piece].shape.size();
    if (size == 0) continue;
    if (!can_move(piece)) {
      const ArrayId copy = trace.add_array({Array::Source::computed, concat->dtype, {size}});
      piece = TaskWriter(trace, tasks, task.origin).slice(piece, {0, size}, copy);
      tasks.back().fork = task.fork;
      tasks.back().lane = task.lane;
    }
    trace.arrays[piece].whole = task.outputs[0];
    trace.arrays[piece].offset = std::exchange(offset, offset + trace.arrays[piece].bytes());
  }
  return true;
}

}  // namespace

void fuse_parts(Trace& trace) {
  std::vector<bool> is_movable(trace.arrays.size());  // A kernel may bring memory of its own.
  std::vector<Task> tasks;
  tasks.reserve(trace.tasks.size());
  for (Task& task : trace.tasks) {
    for (const ArrayId output : task.outputs) is_movable[output] = task.primitive.has_value();
    if (!read_in_place(trace, task) && !write_in_place(trace, task, is_movable, tasks))
      tasks.push_back(std::move(task));
  }
  trace.tasks = std::move(tasks);
}

}  // namespace runnel
