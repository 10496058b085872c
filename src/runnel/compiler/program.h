#pragma once

// A graph as the executor sees it: instructions in a fixed order, over numbered values, for any shapes.

#include <cstdint>
#include <limits>
#include <memory>
#include <string>
#include <unordered_set>
#include <vector>

#include "runnel/base/function_ref.h"
#include "runnel/graph/bound_op.h"

namespace runnel {

using ValueId = int32_t;
inline constexpr ValueId no_value = -1;

/// One tensor of a run. It is dead while it is invalid.
struct Value {
  static constexpr int never_released = std::numeric_limits<int>::max();

  ArgType type;
  Tensor constant;
  bool may_be_dead = false;
  /// The position, in the region that defines it, of the last instruction that needs it.
  int last_use = never_released;
};

struct Instruction;

/// A part of a region that can wait without holding up the others.
struct Strand {
  int begin = 0;
  int end = 0;
  std::vector<int> waits_for;
};

/// Instructions that run together. They may use the values of the regions around them.
struct Region {
  std::vector<Instruction> instructions;
  std::vector<ValueId> results;
  /// Tokens of the instructions that run even if no result needs them.
  std::vector<ValueId> targets;
  /// Empty unless an instruction can block.
  std::vector<Strand> strands;
  /// The values to release once the results have been taken.
  std::vector<ValueId> leftovers;
};

/// The body of a loop whose passes share nothing, in three parts. The first steps the counters, and needs no other
/// carried value. The second, the work, has no effects, and needs only the first and values from outside. The third
/// stores what the work gave, or adds it up.
struct PassSplit {
  /// Among the program's split loops.
  int number = 0;
  int work_begin = 0;
  int work_end = 0;
  /// The numbers of the parameters that the first part steps.
  std::vector<int> counters;
  /// The values of a pass that outlast the part that has them first.
  std::vector<ValueId> passed_on;
  /// What the work reads that is the same in every pass, constants aside.
  std::vector<ValueId> from_outside;
};

struct Instruction {
  enum class Kind : uint8_t {
    op,
    forward,   // Each output is the input of the same number.
    read_ref,  // Gives the contents of a ref variable.
    split,     // `Switch`.
    merge,
    /// `inputs` start off `parameters`, and the body's first results replace them after each pass.
    /// With a test, as `While` has, the outputs are the parameters once it fails. Without one, as in a frame of
    /// `Enter` and `Exit`, the loop goes on while a parameter is live, and the body's other results are the outputs.
    loop,
    /// The first input picks a region, and the others become `parameters`.
    branch,
    /// Of a function that calls itself. Other calls are inlined.
    call,
  };
  /// A loop's regions. `hoisted` runs once, before the first pass of the body.
  enum LoopRegion : uint8_t { test, hoisted, body };

  Kind kind = Kind::op;
  std::string name;  // The node's, after those of the calls that lead to it.
  const Op* source = nullptr;
  std::shared_ptr<const BoundOp> op;
  OpState* state = nullptr;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  /// Values that it waits for and does not read. If one is dead, so is the instruction.
  std::vector<ValueId> after;
  /// A value that is live once the instruction has run, for others to wait for.
  ValueId token = no_value;
  bool runs_when_dead = false;
  /// Its node, or a call, loop or branch around it, names the CPU as its device.
  bool asks_for_cpu = false;

  std::vector<ValueId> parameters;
  std::vector<Region> regions;
  bool picks_by_index = false;  // `Case`, as against `If`.
  FunctionName callee;
  /// A loop's `parallel_iterations`.
  int64_t max_parallel_passes = 1;
  /// Null unless it is a loop whose passes may run side by side.
  std::shared_ptr<const PassSplit> split;

  // Set by `finish`.
  bool blocks = false;
  bool checks_deadness = false;
  std::vector<bool> is_last_use;  // Of each input.
  std::vector<ValueId> releases;
  /// A segment could hold it, for some shapes.
  bool is_traceable = false;
  /// Its number among the instructions at which a specialised segment can start, or -1.
  int site = -1;

  bool has_test() const { return !regions[test].results.empty(); }
  bool is_pure() const { return kind == Kind::forward || (kind == Kind::op && op->is_pure()); }
  bool reads_variable() const;
  /// That, or another op that uses a resource variable and leaves it as it is.
  bool only_reads_variable() const;
  bool may_write_ref() const;
  /// How an error in it starts.
  std::string describe() const;
};

struct Program {
  std::vector<Value> values;
  std::vector<ValueId> arguments;
  Region main;
  bool blocks = false;
  /// Its segments may use a GPU.
  bool is_for_device = false;
  int site_count = 0;
  int split_loop_count = 0;
  /// The variables that it names by constant handles and may write.
  std::unordered_set<const VariableState*> written_variables;

  ValueId add_value(Value value);
  bool is_constant(ValueId id) const { return values[id].constant.valid(); }
};

/// What a token holds while it is live.
const Tensor& live_token();

/// Visits each instruction of `region` and of the regions inside it.
void for_each_instruction(const Region& region, FunctionRef<void(const Instruction&)> visit);
/// Whether `test` holds for `instruction` or for one inside it.
bool any_within(const Instruction& instruction, FunctionRef<bool(const Instruction&)> test);
/// Visits the values that an instruction, or anything inside it, reads or waits for.
void for_each_use(const Instruction& instruction, FunctionRef<void(ValueId)> visit);
/// Visits its outputs and its token.
void for_each_definition(const Instruction& instruction, FunctionRef<void(ValueId)> visit);

}  // namespace runnel
