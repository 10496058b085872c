// The threads of a block take turns on one of the host's, and each runs until it ends or meets a barrier.

// A fortified longjmp refuses to change stacks, and swapcontext makes a system call each time.
#undef _FORTIFY_SOURCE

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdint>
#include <memory>
#include <span>

#include "emulator/emulator.h"

// Kernels know these by name.
extern "C" {
uint3 emulated_thread;  // NOLINT(misc-use-internal-linkage)
uint3 emulated_block;   // NOLINT(misc-use-internal-linkage)
void emulated_barrier();
uint64_t emulated_barrier_exchange(uint64_t value, unsigned distance);
}

namespace runnel::emulator {
namespace {

constexpr unsigned warp_size = 32;
constexpr unsigned max_threads = 1024;

enum class State : uint8_t { ready, at_block_barrier, at_warp_barrier, ended };

[[gnu::noinline]] void switch_stacks(std::jmp_buf& from, std::jmp_buf& to) {
  if (_setjmp(from) == 0) _longjmp(to, 1);
}

struct Thread {
  std::jmp_buf context;
  State state;
  uint64_t offered;
  // Not a power of two, or the stacks would all compete for the same lines of the cache.
  alignas(16) std::array<std::byte, 40'000> stack;
};

/// The block that is running. The runtime's lock guards it.
struct Block {
  const Kernel* kernel = nullptr;
  const void* const* arguments = nullptr;
  std::jmp_buf scheduler{};
  unsigned started = 0;
  std::unique_ptr<Thread[]> threads = std::make_unique_for_overwrite<Thread[]>(max_threads);

  static Block& get() {
    static auto* const block = new Block();  // Work may be waited for while the program ends.
    return *block;
  }

  Thread& current() const { return threads[emulated_thread.x]; }
  void pause(State state) {
    current().state = state;
    switch_stacks(current().context, scheduler);
  }

  /// Returns whether the threads from `first` on had all come to the barrier, and lets them go if so.
  bool release(unsigned first, unsigned count, State barrier) const {
    const std::span group(threads.get() + first, count);
    const auto waiting = std::ranges::count(group, barrier, &Thread::state);
    const auto ended = barrier == State::at_block_barrier ? std::ranges::count(group, State::ended, &Thread::state) : 0;
    if (waiting == 0 || waiting + ended < count) return false;
    for (Thread& thread : group) thread.state = thread.state == barrier ? State::ready : thread.state;
    return true;
  }

  /// One warp runs as far ahead as it can, which shows up a missing barrier.
  void run_warp(unsigned first, unsigned count, bool backwards) {
    for (bool goes_on = true; goes_on; goes_on = release(first, count, State::at_warp_barrier)) {
      for (unsigned lane = 0; lane < count; ++lane) {
        emulated_thread.x = first + (backwards ? count - 1 - lane : lane);
        if (current().state == State::ready) switch_stacks(scheduler, current().context);
      }
    }
  }

  /// Leaves the current thread ready for the first kernel, which it runs whenever it is next switched to.
  [[gnu::noinline]] void start_thread() {
    const auto body = [] {
      while (true) {
        get().pause(State::ended);
        get().kernel->run_thread(get().arguments);
      }
    };
    ucontext_t first{};
    getcontext(&first);
    first.uc_stack = {.ss_sp = current().stack.data(), .ss_size = current().stack.size()};
    makecontext(&first, +body, 0);
    if (_setjmp(scheduler) == 0) setcontext(&first);
  }

  void run(unsigned count, bool backwards) {
    for (; started < count; ++started) {
      emulated_thread.x = started;
      start_thread();
    }
    for (Thread& thread : std::span(threads.get(), count)) thread.state = State::ready;
    const unsigned warps = (count + warp_size - 1) / warp_size;
    for (bool goes_on = true; goes_on; goes_on = release(0, count, State::at_block_barrier)) {
      for (unsigned i = 0; i < warps; ++i) {
        const unsigned first = warp_size * (backwards ? warps - 1 - i : i);
        run_warp(first, std::min(count - first, unsigned{warp_size}), backwards);
      }
    }
    if (std::ranges::count(std::span(threads.get(), count), State::ended, &Thread::state) < count) {
      fail("some threads wait at a barrier or a shuffle that the others never reach");
    }
  }
};

}  // namespace

void run_grid(const Kernel& kernel, const void* const* arguments, dim3 grid, unsigned threads) {
  constexpr unsigned max_outer_blocks = 65535;
  const uint64_t blocks = uint64_t{grid.x} * grid.y * grid.z;
  if (blocks == 0 || threads == 0 || threads > max_threads || std::max(grid.y, grid.z) > max_outer_blocks) {
    fail("a GPU cannot launch this grid");
  }
  Block& block = Block::get();
  block.kernel = &kernel;
  block.arguments = arguments;
  for (uint64_t number = blocks; number-- > 0;) {
    emulated_block = {static_cast<unsigned>(number % grid.x), static_cast<unsigned>(number / grid.x % grid.y),
                      static_cast<unsigned>(number / grid.x / grid.y)};
    const bool backwards = number % 2 == 0;
    if (kernel.has_barriers) {
      block.run(threads, backwards);
      continue;
    }
    for (unsigned i = 0; i < threads; ++i) {
      emulated_thread.x = backwards ? threads - 1 - i : i;
      kernel.run_thread(arguments);
    }
  }
}

}  // namespace runnel::emulator

using runnel::emulator::Block;
using runnel::emulator::State;

void emulated_barrier() { Block::get().pause(State::at_block_barrier); }

uint64_t emulated_barrier_exchange(uint64_t value, unsigned distance) {
  Block& block = Block::get();
  block.current().offered = value;
  block.pause(State::at_warp_barrier);
  const uint64_t taken = block.threads[emulated_thread.x ^ distance].offered;
  block.pause(State::at_warp_barrier);
  return taken;
}
