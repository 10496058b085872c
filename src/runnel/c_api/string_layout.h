#pragma once

// How the bytes of a `TF_STRING` tensor hold its strings. Nothing in the bytes tells one layout from the other, so each
// libtensorflow is linked with one: v1/strings.cc or v2/strings.cc.

#include <cstddef>
#include <span>
#include <string>

#include "runnel/base/thread_pool.h"
#include "runnel/tensor/tensor.h"

namespace runnel {

/// Throws unless a client may make a tensor of `count` strings out of `length` bytes.
void check_string_room(size_t length, int64_t count);
/// Makes new memory ready for a client to write `count` strings to.
void initialize_strings(std::span<std::byte> bytes, int64_t count);
/// Sees to what the strings own besides the bytes of `encoded`, which nothing else may use again.
void release_strings(Tensor& encoded, int64_t count) noexcept;
/// Frees what `release_strings` has kept for `encode_strings` to overwrite.
void free_released_strings() noexcept;

/// A vector of bytes, for `release_strings` to be called on.
Tensor encode_strings(std::span<const std::string> strings, ThreadPool& pool);
/// Throws `InvalidArgument` if `bytes` do not hold that many strings. If `strings` is given, it has that shape and is
/// overwritten.
Tensor decode_strings(std::span<const std::byte> bytes, const Shape& shape, ThreadPool& pool, Tensor strings = {});

}  // namespace runnel
