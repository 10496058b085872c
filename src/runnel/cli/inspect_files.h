#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runnel/runtime/saved_model.h"

namespace runnel::cli {

/// Describes the checkpoint, TFRecord file or event files at `path`. False, with nothing printed, if it is none of
/// those. At a damaged part it throws, after printing what came before.
bool inspect_files(const std::string& path);

/// A count under `heading`, and then a line for each.
void print_tensors(std::string_view heading, const std::vector<ModelVariable>& tensors);

}  // namespace runnel::cli
