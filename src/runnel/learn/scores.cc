#include "runnel/learn/scores.h"

#include <algorithm>
#include <ostream>

#include "runnel/base/text.h"

namespace runnel::learn {

const Tensor& Scores::tensor(std::string_view name) const {
  const auto found = std::ranges::find(entries_, name, &Entry::first);
  if (found != entries_.end()) return found->second;
  throw NotFound("there is no score '{}'. There are: {}.", name, comma_list(entries_, &Entry::first));
}

bool Scores::contains(std::string_view name) const { return std::ranges::count(entries_, name, &Entry::first) > 0; }

void Scores::set(std::string name, Tensor value) {
  if (value.dtype() != DType::float64) throw InvalidArgument("score '{}' is {}, not float64", name, value.dtype());
  auto found = std::ranges::find(entries_, name, &Entry::first);
  if (found == entries_.end()) found = entries_.emplace(found, std::move(name), Tensor());
  found->second = std::move(value).retained();
}

std::string to_string(const Scores& scores) {
  std::string text;
  for (const auto& [name, value] : scores) {
    if (value.size() == 1) text += fmt::format("{}{} {:#.4g}", text.empty() ? "" : "  ", name, value.item<double>());
  }
  return text;
}

std::ostream& operator<<(std::ostream& stream, const Scores& scores) { return stream << to_string(scores); }

std::vector<double> History::operator[](std::string_view name) const {
  std::vector<double> values;
  for (const Scores& scores : epochs) {
    if (scores.contains(name)) values.push_back(scores[name]);
  }
  if (values.empty() && !epochs.empty()) epochs.back().tensor(name);  // Throws, with the names.
  return values;
}

}  // namespace runnel::learn
