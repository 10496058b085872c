#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runnel/runtime/profile.h"

namespace runnel::cli {

/// All the calls that a run makes of some steps. `flops` and `bytes` are for them all, and `after` numbers other rows.
struct ProfileRow : Profile::Step {
  int64_t calls = 0;
  double seconds = 0;
};

/// The name with \xNN for each byte that is not printable ASCII, and only its end if it is longer than `width`.
std::string printable_name(std::string_view name, size_t width = std::string::npos);

/// The rows and the edges between them, in Graphviz's language.
std::string plan_graph(const std::vector<ProfileRow>& rows);

}  // namespace runnel::cli
