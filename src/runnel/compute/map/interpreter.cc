#include "runnel/compute/map/interpreter.h"

#include <cstring>

namespace runnel::map {
namespace {

/// Copies one block of an input to a dense register.
template <int64_t Width>
class Gather {
 public:
  Gather(const Dims& sizes, const Dims& strides, Loop copy)
      : sizes_(sizes.data()), strides_(strides.data()), last_axis_(std::ssize(sizes) - 1), copy_(copy) {}

  /// Takes `size` indices of `axis` and all of the later axes, and gives the end of what it wrote.
  std::byte* run(std::byte* to, const std::byte* from, int64_t axis, int64_t size) const {
    if (axis == last_axis_) return row(to, from, size);
    const int64_t stride = strides_[axis] * Width;
    const int64_t inner = sizes_[axis + 1];
    if (stride == 0) return repeat(to, run(to, from, axis + 1, inner) - to, size);
    for (int64_t i = 0; i < size; ++i) {
      to = axis + 1 == last_axis_ ? row(to, from + i * stride, inner) : run(to, from + i * stride, axis + 1, inner);
    }
    return to;
  }

 private:
  std::byte* row(std::byte* to, const std::byte* from, int64_t size) const {
    constexpr int64_t worth_a_call = 8;
    const int64_t stride = strides_[last_axis_];
    if (size >= worth_a_call && (stride == 0 || stride == 1)) {
      copy_(to, from, nullptr, nullptr, size, stride == 0 ? 1 : 0);
    } else {
      for (int64_t i = 0; i < size; ++i) std::memcpy(to + i * Width, from + i * stride * Width, Width);
    }
    return to + size * Width;
  }

  /// Doubles what is there until it is there `times` times.
  static std::byte* repeat(std::byte* start, int64_t bytes, int64_t times) {
    const int64_t total = bytes * times;
    for (int64_t done = bytes; done < total; done *= 2) std::memcpy(start + done, start, std::min(done, total - done));
    return start + total;
  }

  const int64_t* sizes_;
  const int64_t* strides_;
  int64_t last_axis_;
  Loop copy_;
};

void gather(const Tiling& tiling, const Program::Array& input, const Block& block, const std::byte* from, void* to) {
  dispatch_width(input.width, [&]<size_t Width>() {
    Gather<Width>(tiling.sizes(), tiling.input_strides(input.index), input.copy)
        .run(static_cast<std::byte*>(to), from, tiling.split_axis(), block.steps);
  });
}

/// Any byte but zero is true.
bool contains(const void* conditions, int64_t count, bool wanted) {
  const auto* bytes = static_cast<const uint8_t*>(conditions);
  if (!wanted) return std::memchr(bytes, 0, count) != nullptr;
  return bytes[0] != 0 || std::memcmp(bytes, bytes + 1, count - 1) != 0;
}

}  // namespace

Interpreter::Interpreter(const Program& program, const StepArgs& args, size_t extra_bytes)
    : program_(program), args_(args) {
  const size_t slot_bytes = round_up(program.slot_count * sizeof(void*), cache_line_bytes);
  const size_t bytes = slot_bytes + program.register_bytes + extra_bytes;
  std::byte* memory = bytes <= workspace_.size() ? workspace_.data() : overflow_.reserve(bytes);
  slots_ = reinterpret_cast<void**>(memory);
  extra_ = memory + slot_bytes + program.register_bytes;
  for (const Program::Register& place : program.registers) slots_[place.slot] = memory + slot_bytes + place.offset;
  for (const Program::Constant& constant : program.constants) slots_[constant.slot] = const_cast<Cell*>(&constant.cell);
  if (program.tiling.block_count() > 1) run_phase(program.setup, program.tiling.block(0));
}

void Interpreter::run(const Block& block) {
  const int64_t offset = block.offset(program_.tiling.output_strides());
  for (const Program::Array& output : program_.outputs) {
    slots_[output.slot] = static_cast<std::byte*>(args_.outputs[output.index]) + offset * output.width;
  }
  run_phase(program_.body, block);
}

inline std::byte* Interpreter::locate_input(const Program::Array& input, const Block& block) const {
  const int64_t offset = input.offset + block.offset(program_.tiling.input_strides(input.index));
  return static_cast<std::byte*>(const_cast<void*>(args_.inputs[input.index])) + offset * input.width;
}

void Interpreter::run_phase(const Program::Phase& phase, const Block& block) {
  for (const Program::Array& input : phase.views) slots_[input.slot] = locate_input(input, block);
  for (const Program::Array& input : phase.gathers) {
    if (input.shuffle != 0 && block.count == program_.tiling.block_size()) {
      program_.shuffles[input.shuffle - 1](slots_[input.slot], locate_input(input, block));
    } else {
      gather(program_.tiling, input, block, locate_input(input, block), slots_[input.slot]);
    }
  }
  const Program::Instruction* const end = phase.instructions.end();
  for (const Program::Instruction* next = phase.instructions.begin(); next != end; ++next) {
    const int64_t count = next->uniform ? 1 : block.count;
    const auto [a, b, c] = next->args;
    if (next->loop) {
      next->loop(slots_[next->result], slots_[a], slots_[b], slots_[c], count, next->uniform_args);
    } else if (next->chain) {
      next->chain(&program_.links[next->first_link], slots_, count);
    } else if (!contains(slots_[a], count, next->wanted)) {
      next += next->guarded;
    }
  }
}

}  // namespace runnel::map
