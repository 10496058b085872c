#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <string_view>
#include <type_traits>

namespace runnel::cuda {

/// The first architecture whose kernels can start before the last has ended.
inline constexpr int hopper = 90;

/// Where steps put their work, and what they are generated for.
struct Queue {
  int architecture = 0;  // 90 for compute capability 9.0.
  int multiprocessors = 0;
  cudaStream_t stream = nullptr;
};

/// Throws, saying that the GPU could not do `action`, unless all went well.
void check(cudaError_t status, std::string_view action);

/// The address of a one or a zero, for the factors that the libraries scale by.
const void* unit_factor(bool is_double, bool is_one);

/// Shares a handle of NVIDIA's libraries, and gives it to `destroy` in the end.
template <class Handle, class Destroy>
auto share(Handle handle, Destroy destroy) {
  return std::shared_ptr<std::remove_pointer_t<Handle>>(handle, destroy);
}

}  // namespace runnel::cuda
