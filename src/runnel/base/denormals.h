#pragma once

#include <cstdint>

namespace runnel {

/// Treats denormal floats as zero on this thread while it lives, as TensorFlow's kernels do.
class FlushDenormals {
 public:
  FlushDenormals() : saved_(read_mode()) {
    if ((saved_ & flush_bits) != flush_bits) write_mode(saved_ | flush_bits);
  }
  ~FlushDenormals() {
    if ((saved_ & flush_bits) != flush_bits) write_mode(saved_);
  }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;

 private:
#if defined(__x86_64__)
  using Mode = uint32_t;
  static constexpr Mode flush_bits = 0x8040;  // MXCSR's flush-to-zero and denormals-are-zero.
  static Mode read_mode() { return __builtin_ia32_stmxcsr(); }
  static void write_mode(Mode mode) { __builtin_ia32_ldmxcsr(mode); }
#elif defined(__aarch64__)
  using Mode = uint64_t;
  static constexpr Mode flush_bits = Mode{1} << 24;  // FPCR.FZ
  static Mode read_mode() {
    Mode mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write_mode(Mode mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
#error "Runnel runs on x86-64 and Arm64."
#endif

  Mode saved_;
};

}  // namespace runnel
