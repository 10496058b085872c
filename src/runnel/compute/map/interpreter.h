#pragma once

#include <array>
#include <cstddef>

#include "runnel/base/memory.h"
#include "runnel/compute/map/program.h"
#include "runnel/compute/step.h"

namespace runnel::map {

/// Runs blocks of a program on one thread. It belongs on that thread's stack, where it holds the registers.
class Interpreter {
 public:
  /// `extra_bytes` are for the caller's own use.
  Interpreter(const Program& program, const StepArgs& args, size_t extra_bytes = 0);

  void run(const Block& block);

  const void* slot(int slot) const { return slots_[slot]; }
  /// Starts on a cache line.
  std::byte* extra() const { return extra_; }

 private:
  void run_phase(const Program::Phase& phase, const Block& block);
  std::byte* locate_input(const Program::Array& input, const Block& block) const;

  const Program& program_;
  const StepArgs& args_;
  void** slots_;
  std::byte* extra_;
  ScratchBuffer overflow_;
  alignas(cache_line_bytes) std::array<std::byte, 32 * 1024> workspace_;
};

/// `prepare` for a `Map` that has a reduction.
Step prepare_reduction(const Map& map);

}  // namespace runnel::map
