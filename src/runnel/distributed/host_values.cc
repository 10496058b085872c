#include "runnel/distributed/host_values.h"

#include <algorithm>

#include "runnel/base/text.h"
#include "runnel/distributed/equal_parts.h"
#include "runnel/graph/function_builder.h"
#include "runnel/graph/sources.h"
#include "runnel/variables/store_state.h"

namespace runnel::distributed {
namespace {

template <class T>
std::vector<T> exchange_now(const std::vector<T>& values, const std::function<AnyOperand(const AnyOperand&)>& how) {
  const OutsideFunctions at_once;
  const Operand<T> result(how(constant<T>(values)));
  return {result.values().begin(), result.values().end()};
}

/// `text`, padded to `size` bytes or a few more.
std::vector<int64_t> words_of(std::string_view text, size_t size) {
  std::vector<int64_t> words(size / sizeof(int64_t) + 1);
  std::ranges::copy(text, reinterpret_cast<char*>(words.data()));
  return words;
}

std::string text_of(const int64_t* words, double size) {
  return {reinterpret_cast<const char*>(words), static_cast<size_t>(size)};
}

}  // namespace

std::vector<double> combine_numbers(const std::vector<double>& numbers, Combine how) {
  return exchange_now(numbers, [how](const AnyOperand& x) { return all_reduce(x, how); });
}

std::vector<double> gather_numbers(const std::vector<double>& numbers) { return exchange_now(numbers, gather_alike); }

std::vector<std::string> gather_texts(std::string_view text) {
  const std::vector<double> sizes = gather_numbers({static_cast<double>(text.size())});
  const std::vector<int64_t> own = words_of(text, static_cast<size_t>(std::ranges::max(sizes)));
  const std::vector<int64_t> all = exchange_now(own, gather_alike);
  std::vector<std::string> texts;
  for (size_t i = 0; i < sizes.size(); ++i) texts.push_back(text_of(&all[i * own.size()], sizes[i]));
  return texts;
}

std::string broadcast_text(std::string_view text, int root) {
  if (rank() != root) text = {};
  const double size = combine_numbers({static_cast<double>(text.size())}, Combine::sum)[0];
  const auto from_root = [root](const AnyOperand& x) { return broadcast(x, root); };
  return text_of(exchange_now(words_of(text, static_cast<size_t>(size)), from_root).data(), size);
}

bool are_alike(std::string_view text) {
  constexpr int spare_bits = 12;  // A double holds the rest exactly.
  const auto hash = static_cast<double>(stable_hash(text) >> spare_bits);
  const std::vector<double> extremes = combine_numbers({hash, -hash}, Combine::max);
  return extremes[0] == -extremes[1];
}

void check_alike(std::string_view problem, std::string_view lines, std::string_view advice) {
  if (are_alike(lines)) return;
  const std::vector<std::string> all = gather_texts(lines);
  const auto other = std::ranges::find_if(all, [&](const std::string& text) { return text != all[0]; });
  const std::vector<std::string_view> chiefs = split_text(all[0], '\n');
  const std::vector<std::string_view> others = split_text(*other, '\n');
  const auto [ours, theirs] = std::ranges::mismatch(chiefs, others);
  const auto quoted = [](auto line, auto end) { return line == end || line->empty() ? "none" : *line; };
  throw InvalidArgument("{}: rank 0 has {} where rank {} has {}. {}", problem, quoted(ours, chiefs.end()),
                        other - all.begin(), quoted(theirs, others.end()), advice);
}

}  // namespace runnel::distributed
