#pragma once

#include <cstddef>
#include <cstdlib>
#include <memory>

namespace runnel {

constexpr size_t cache_line_bytes = 64;

template <class T>
constexpr T ceil_div(T value, std::type_identity_t<T> divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
constexpr T round_up(T value, std::type_identity_t<T> multiple) {
  return ceil_div(value, multiple) * multiple;
}

/// Memory that starts on a cache line, to be given to `std::free`. Throws `ResourceExhausted`.
void* allocate_aligned(size_t bytes);

/// Aligned memory that only grows, and does not keep its contents when it does.
class ScratchBuffer {
 public:
  std::byte* reserve(size_t bytes) {
    if (bytes > capacity_) grow(bytes);
    return data_.get();
  }

 private:
  struct Free {
    void operator()(std::byte* data) const { std::free(data); }
  };
  void grow(size_t bytes);

  std::unique_ptr<std::byte, Free> data_;
  size_t capacity_ = 0;
};

}  // namespace runnel
