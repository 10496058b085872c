#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "runnel/base/function_ref.h"
#include "runnel/tensor/tensor.h"

namespace runnel {

inline constexpr std::string_view npy_magic = "\x93NUMPY";

/// The bytes of a .npy file, wherever they are kept.
struct NpySource {
  std::string_view name;
  uint64_t size;
  /// Fills all of `bytes` or throws `DataLoss`. Each call starts where the last one ended.
  FunctionRef<void(uint64_t offset, std::span<std::byte> bytes)> read;
};

/// As `read_npy`.
Tensor read_npy_from(const NpySource& source);

}  // namespace runnel
