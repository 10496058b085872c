#pragma once

// Stands in for the CUDA runtime and NVRTC when it is preloaded, so that the real module runs its own kernels on the
// CPU. It is strict where a GPU is: the host cannot touch the card's memory, nor a kernel the host's or a misaligned
// address; work is done only when it is waited for; and threads, blocks and graphs run in orders that a correct program
// allows. It shows nothing about speed, about the code that NVRTC makes, or about cuBLASLt and cuDNN, which it says are
// not supported.

#include <cuda_runtime_api.h>

#include <memory>
#include <string_view>

namespace runnel::emulator {

/// For a fault of the program under test, which a GPU might let pass or answer with a wrong result.
[[noreturn]] void fail(std::string_view what);

/// Where the emulator finds the memory that a kernel or a copy was pointed to.
void* reachable(const void* address, bool allows_pageable = false);

struct Kernel {
  /// Whether each argument is a pointer, as a string of "p" and "n".
  const char* parameters;
  void (*run_thread)(const void* const* arguments);
  bool has_barriers;
  std::shared_ptr<void> library;
};

void run_grid(const Kernel& kernel, const void* const* arguments, dim3 grid, unsigned threads);

}  // namespace runnel::emulator
