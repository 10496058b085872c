#pragma once

// A stretch of a program, for the shapes that one run brought: tasks over arrays whose sizes are all known.

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runnel/compiler/program.h"
#include "runnel/graph/tensor_guard.h"

namespace runnel {

using ArrayId = int;
inline constexpr ArrayId no_array = -1;

/// Elements that are written once. Reshaping makes no new array.
struct Array {
  enum class Source : uint8_t {
    constant,
    input,
    variable,  // A variable's contents between two writes.
    computed,
  };

  Source source = Source::computed;
  DType dtype = DType::invalid;
  Shape shape;
  Tensor constant;
  int variable = -1;
  /// For the contents that a task writes to a variable: those that it writes over.
  ArrayId replaces = no_array;
  /// It depends only on constants and on variables that the program never writes, so it can be kept between runs.
  bool is_steady = false;
  /// Something after the segment needs it.
  bool escapes = false;
  /// Its elements are in a device's memory.
  bool on_device = false;
  /// If there is one, its elements lie inside this other array, from `offset` bytes on.
  ArrayId whole = no_array;
  size_t offset = 0;

  size_t bytes() const { return checked_byte_size(dtype, shape); }
  bool fits(const Tensor& value) const { return value.dtype() == dtype && value.shape() == shape; }
};

/// An array under some shape. It is dead if there is no array.
struct View {
  ArrayId array = no_array;
  Shape shape;
};

struct Task {
  static constexpr int no_fork = -1;

  /// The instruction that an error is blamed on.
  const Instruction* origin = nullptr;
  /// The other instructions whose work it has taken over.
  std::vector<const Instruction*> absorbed;
  /// Without one, the task runs a kernel on `operands`.
  std::optional<Primitive> primitive;
  /// Empty unless the task is a stage on the host, and so has not the origin's kernel.
  Kernel stage_kernel;
  std::vector<ArrayId> inputs;
  std::vector<ArrayId> outputs;
  std::vector<View> operands;
  std::vector<ValueInfo> output_infos;
  /// The shape rule asked for a value that only a run has, such as a slice's offset, so it runs again each time.
  bool rechecks = false;
  /// It may throw or have an effect, so it keeps its place and is never dropped.
  bool is_pinned = false;
  bool is_steady = false;
  /// Steady tasks with the same recipe give the same results from the same operands. Empty if that is not known.
  std::string recipe;
  /// The tasks of one fork are consecutive, and in the order of their lanes. Lanes run side by side, each on one
  /// thread.
  int fork = no_fork;
  int lane = 0;

  const Kernel& kernel() const { return stage_kernel ? stage_kernel : origin->op->kernel(); }

  void absorb(const Task& other) {
    absorbed.push_back(other.origin);
    absorbed.insert(absorbed.end(), other.absorbed.begin(), other.absorbed.end());
  }

  template <class T>
  T* as() {
    return primitive ? std::get_if<T>(&*primitive) : nullptr;
  }
  template <class T>
  const T* as() const {
    return primitive ? std::get_if<T>(&*primitive) : nullptr;
  }
};

struct Trace {
  struct Input {
    ValueId slot;
    ArrayId array;
    TensorGuard guard;
    /// For a handle that the segment uses: its variable, which is not kept alive.
    std::optional<std::weak_ptr<Object>> variable;
  };
  struct Output {
    /// Where its slot gets it. On a device that is a `DeviceTensor`.
    enum class Side : uint8_t { host, where_made, device };

    ValueId slot;
    View view;
    Side side = Side::host;
  };
  struct Variable {
    VariableState* state;
    ArrayId initial;
  };

  const Instruction* first = nullptr;
  /// The position of the first instruction that it does not cover.
  int end = 0;
  std::vector<Array> arrays;
  std::vector<Task> tasks;
  std::vector<Input> inputs;
  std::vector<Output> outputs;
  std::vector<Variable> variables;
  /// Values from before the segment that nothing after it needs.
  std::vector<ValueId> releases;
  int fork_count = 0;
  /// Whether tracing set out to unroll a loop, which takes far longer than the rest.
  bool tried_unrolling = false;

  ArrayId add_array(Array array);
  View add_constant(Tensor value);
  /// Marks the task and its outputs steady, if they are and are worth keeping.
  void mark_if_steady(Task& task);
  /// For each array, how many inputs of tasks read it. Escaping counts as one more.
  std::vector<int> count_uses() const;
  bool writes_variable(const Task& task) const;
};

/// Where a segment starts, and how far it may go.
struct Stretch {
  const Program& program;
  const Region& region;
  int begin;
  int limit;
  /// It may take in branches whose choice is constant and, with no device, kernels that read a variable.
  bool optimizes = false;
  /// It may take in lists, and loops whose number of passes the shapes decide.
  bool may_unroll = false;
  /// It is specialised even on a value that only moves an offset, if that turns a kernel into primitives.
  bool pins_offsets = false;
};

/// Runs the shape rules over the stretch on the values in `slots`, until it ends or a size depends on data.
/// Shape arithmetic is folded away. The trace may cover no instruction at all.
Trace trace(const Stretch& stretch, std::span<const Tensor> slots, Resources& resources);

/// Whether `layout` walks a dense array of `shape` in order.
bool is_dense(const Strided& layout, const Shape& shape);

}  // namespace runnel
