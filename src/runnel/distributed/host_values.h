#pragma once

// How ranks agree on what the host knows. These act at once, also while a graph is built or a function is traced.

#include <string>
#include <string_view>
#include <vector>

#include "runnel/distributed/collectives.h"

namespace runnel::distributed {

/// `all_reduce` of some numbers.
std::vector<double> combine_numbers(const std::vector<double>& numbers, Combine how);
/// Each rank's numbers, one rank after another. All give as many.
std::vector<double> gather_numbers(const std::vector<double>& numbers);
/// Each rank's bytes.
std::vector<std::string> gather_texts(std::string_view text);
/// The bytes of rank `root`.
std::string broadcast_text(std::string_view text, int root);

/// Whether all the ranks gave the same bytes. It sends only a hash.
bool are_alike(std::string_view text);
/// Throws `InvalidArgument` on every rank unless all gave the same lines. It quotes the first two that differ.
void check_alike(std::string_view problem, std::string_view lines, std::string_view advice);

}  // namespace runnel::distributed
