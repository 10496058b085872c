#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace runnel {

/// How a whole file of records or lines is compressed.
enum class Compression : uint8_t { none, zlib, gzip };

/// The name that ops use: "", "ZLIB" or "GZIP".
std::string to_string(Compression compression);
/// The reverse of `to_string`. Throws `InvalidArgument` for any other name.
Compression compression_named(std::string_view name);

}  // namespace runnel
