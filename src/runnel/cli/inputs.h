#pragma once

#include <span>
#include <string>
#include <vector>

#include "runnel/runtime/saved_model.h"

namespace runnel::cli {

/// Reads the files that `--input` names, and gives each the type and shape of its input where only one meaning is
/// possible, with a note on stderr. Otherwise throws. If `in_batches`, the first axis may have any size.
std::vector<ModelInput> read_inputs(const ModelSignature& signature, std::span<const std::string> arguments,
                                    bool in_batches);

}  // namespace runnel::cli
