#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace runnel {

/// The same PNG with its pixels not compressed. libspng inflates with zlib, which takes over twice as long as ISA-L.
///
/// The checksums of `file` have been checked, and those of the result are not filled in. It gives nothing if the file
/// is damaged, or if the result would be over `max_bytes`.
std::optional<std::string> inflated_png(std::string_view file, size_t max_bytes);

}  // namespace runnel
