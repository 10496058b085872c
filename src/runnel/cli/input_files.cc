#include "runnel/cli/input_files.h"

#include <unistd.h>

#include <algorithm>

#include "runnel/base/cgroup.h"
#include "runnel/base/text.h"

namespace runnel::cli {

const ModelTensor& InputRequest::sole_input() const {
  if (sole) return *sole;
  throw InvalidArgument("say which input '{0}' is for, as --input KEY={0}. {1}", path, describe_inputs(signature));
}

const ModelTensor* InputRequest::find(std::string_view key) const {
  const auto found = std::ranges::find(candidates, key, &ModelTensor::key);
  return found == candidates.end() ? nullptr : *found;
}

void InputRequest::report_unused(bool feeds_any, std::string_view parts, std::span<const std::string> unused,
                                 std::string_view advice) const {
  if (!feeds_any) {
    throw InvalidArgument("none of the {} of '{}' is named {}. It has: {}.{} {}", parts, path,
                          sole ? fmt::format("'{}'", sole->key) : "after an input that lacks a value",
                          short_list(unused), advice, describe_inputs(signature));
  }
  if (!unused.empty()) print_note("these {} of '{}' feed no input: {}", parts, path, short_list(unused));
}

void check_decoded_size(std::string_view what, double bytes) {
  static const auto memory = static_cast<double>(
      std::min<int64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), cgroup_memory_bytes().value_or(INT64_MAX)));
  if (bytes <= memory) return;
  throw ResourceExhausted("{} would take {:.1f} GB, and this machine has {:.1f} GB. Run the model on a part at a time.",
                          what, bytes / 1e9, memory / 1e9);
}

std::string short_list(std::span<const std::string> names) {
  constexpr size_t most = 12;
  const auto shortened = [](const std::string& name) { return fmt::format("{:.60}", name); };
  const std::string first = comma_list(names.first(std::min(most, names.size())), shortened);
  return names.size() <= most ? first : fmt::format("{} and {} more", first, names.size() - most);
}

}  // namespace runnel::cli
