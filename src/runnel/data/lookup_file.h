#pragma once

#include <utility>

#include "runnel/data/lookup.h"

namespace runnel::data {

/// The keys and the values of the file at `path`, a scalar string. Ops read it, so that an exported model reads the
/// copy among its assets.
std::pair<AnyOperand, AnyOperand> read_entries(const AnyOperand& path, const TextFileFormat& format, DType key_dtype,
                                               DType value_dtype);

}  // namespace runnel::data
