#pragma once

// A `Map`'s recipes, compiled to instructions that each run over one block.

#include <cstdint>

#include "runnel/compute/map/shuffle.h"
#include "runnel/compute/map/tiling.h"
#include "runnel/compute/map/values.h"

namespace runnel::map {

/// Each value has a *slot*, which points to its elements for the current block: in an input, in an output, among the
/// constants, or in a register, which is a piece of the thread's workspace.
struct Program {
  /// With neither a loop nor a chain, it is a test: unless some element of the condition in `args[0]` is `wanted`, the
  /// next `guarded` instructions are skipped.
  struct Instruction {
    Loop loop;
    Chain chain;  // If not null it runs instead, from `first_link` on.
    int result;
    std::array<int, 3> args;
    int first_link;
    int guarded;
    bool wanted;
    uint8_t uniform_args;
    bool uniform;  // The result, or the condition, is one element.
  };
  /// An input or an output.
  struct Array {
    int slot;
    int index;
    int64_t width;
    int64_t offset;
    Loop copy;    // For an input that is gathered.
    int shuffle;  // The number of the one that gathers its whole blocks, counting from one, or else zero.
  };
  struct Phase {
    SmallVector<Array, 4> views;    // Inputs that are read where they lie.
    SmallVector<Array, 2> gathers;  // Inputs that are copied to a register.
    SmallVector<Instruction, 4> instructions;
  };
  struct Register {
    int slot;
    size_t offset;
  };
  struct Constant {
    int slot;
    Cell cell;
  };

  /// An output that is written before an input is read for the last time.
  struct Hazard {
    int output;
    int input;
    int64_t input_offset;  // In bytes.
  };
  struct Options {
    /// A reduction's last output is left in `reduced_slot`, as this type.
    DType total_type;
    /// Saves the copies that guard against hazards. The program may then run only where it `is_safe_for` the arrays.
    bool allow_hazards;
  };

  /// The shape must not be empty.
  Program(const Map& map, Options options);

  bool is_safe_for(std::span<const void* const> input_arrays, std::span<void* const> output_arrays) const;

  ValueList values;
  SmallVector<int, 4> results;  // The value of each output.
  Tiling tiling;
  Phase setup;  // What is the same for all blocks.
  Phase body;
  SmallVector<Link, 16> links;
  SmallVector<Array, 4> outputs;
  SmallVector<Register, 8> registers;
  SmallVector<Constant, 2> constants;
  SmallVector<Hazard, 4> hazards;
  std::vector<Shuffle> shuffles;
  int slot_count = 0;
  int reduced_slot = Value::none;
  size_t register_bytes = 0;
  /// A rough cost, for dividing the work among threads.
  int64_t block_cycles = 0;
};

}  // namespace runnel::map
