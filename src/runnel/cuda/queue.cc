#include "runnel/cuda/queue.h"

#include <array>

#include "runnel/base/error.h"

namespace runnel::cuda {

const void* unit_factor(bool is_double, bool is_one) {
  static constexpr std::array<float, 2> singles{0, 1};
  static constexpr std::array<double, 2> doubles{0, 1};
  const size_t index = is_one ? 1 : 0;
  return is_double ? static_cast<const void*>(&doubles[index]) : &singles[index];
}

void check(cudaError_t status, std::string_view action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or the libraries would find it, and take it for their own.
  if (status == cudaErrorMemoryAllocation) {
    throw ResourceExhausted("the GPU has no memory left to {}. Use a smaller batch, or free the card.", action);
  }
  throw Internal("the GPU could not {}: {}", action, cudaGetErrorString(status));
}

}  // namespace runnel::cuda
