#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runnel/base/function_ref.h"

namespace runnel {

/// A path up to and with its last slash, which is empty for a bare name.
std::string folder_of(std::string_view path);
/// Makes the folder that a file of this path would be in.
void create_folder_of(std::string_view path);

/// The names of what is directly in a folder, in no order. There are none if it cannot be read.
std::vector<std::string> list_folder(const std::string& folder);

/// Whether a path has one of the shell's wildcards, or its escape.
bool has_wildcards(std::string_view pattern);

/// The files and folders that fit a pattern with such wildcards, sorted. Before it looks anywhere it calls `check`,
/// with a path whose last part may have wildcards, and also with each result. The first `plain_length` characters
/// stand for themselves.
std::vector<std::string> paths_matching(const std::string& pattern, FunctionRef<void(const std::string&)> check,
                                        size_t plain_length = 0);

}  // namespace runnel
