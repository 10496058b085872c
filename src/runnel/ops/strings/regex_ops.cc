// Matching and rewriting with RE2. A pattern is an attribute in the Static ops, and an input in the others.

#include <re2/re2.h>

#include <array>
#include <memory>
#include <mutex>
#include <optional>

#include "runnel/base/lender.h"
#include "runnel/ops/strings/string_maps.h"

namespace runnel {
namespace {

constexpr TextCost match_cost{.each = 200, .per_byte = 20};

/// The length of the class of characters that a valid pattern starts with, such as `\s` or `[^a-z]`, or else 0.
size_t class_length(std::string_view pattern) {
  if (pattern.size() >= 2 && pattern[0] == '\\') {
    const bool is_class = std::string_view("dDsSwW").find(pattern[1]) != std::string_view::npos;
    return is_class ? 2 : 0;
  }
  if (!pattern.starts_with('[')) return 0;
  const size_t first = pattern.starts_with("[^") ? 2 : 1;
  for (size_t at = first; at < pattern.size(); ++at) {
    if (pattern[at] == ']' && at > first) return at + 1;
    if (pattern[at] == '\\') {
      ++at;
    } else if (pattern.substr(at).starts_with("[:")) {
      if (const size_t end = pattern.find(":]", at + 2); end != std::string_view::npos) at = end + 1;
    }
  }
  return 0;
}

/// A pattern that needs no automaton: plain text, or one class of characters, perhaps with a `+`. Most that clean up
/// text are such, and RE2 spends far longer on starting each search than on the search.
class SimplePattern {
 public:
  static std::optional<SimplePattern> of(const RE2& regex) {
    const std::string& text = regex.pattern();
    SimplePattern simple;
    if (!text.empty() && text.find_first_of("\\^$.|?*+()[]{}") == std::string::npos) {
      simple.literal_ = text;
      return simple;
    }
    const size_t length = class_length(text);
    simple.repeats_ = text.substr(length) == "+";
    // A range may end in a bracket, as in "[!-[:]", which is left to RE2.
    const bool is_whole = length == text.size() || simple.repeats_;
    if (length == 0 || !is_whole || text.find("-[") != std::string::npos) return std::nullopt;
    for (size_t byte = 0; byte < simple.members_.size(); ++byte) {
      simple.members_[byte] = RE2::FullMatch(std::string(1, static_cast<char>(byte)), regex);
    }
    return simple;
  }

  /// A class is known only for ASCII.
  bool serves(std::string_view text) const { return !literal_.empty() || is_ascii(text); }

  /// `scratch` is any string, whose memory serves from call to call.
  void replace(std::string_view text, std::string_view replacement, bool everywhere, std::string& scratch,
               std::string& result) const {
    size_t size = 0;
    const auto append = [&](std::string_view part) {
      if (size + part.size() > scratch.size()) scratch.resize(2 * (size + part.size()));
      put_text(scratch.data() + size, part);
      size += part.size();
    };
    for (bool goes_on = true; goes_on; goes_on = everywhere) {
      const auto [start, end] = find(text);
      if (start == text.size()) break;
      append(text.substr(0, start));
      append(replacement);
      text.remove_prefix(end);
    }
    append(text);
    assign_text(result, {scratch.data(), size});
  }

 private:
  /// Where the first match starts and ends. It starts at the end of the text if there is none.
  std::pair<size_t, size_t> find(std::string_view text) const {
    if (!literal_.empty()) {
      const size_t start = std::min(text.find(literal_), text.size());
      return {start, start + literal_.size()};
    }
    const auto is_member = [&](size_t at) { return members_[static_cast<unsigned char>(text[at])]; };
    size_t start = 0;
    while (start < text.size() && !is_member(start)) ++start;
    size_t end = start + 1;
    while (repeats_ && end < text.size() && is_member(end)) ++end;
    return {start, end};
  }

  std::string literal_;  // Empty for a class.
  std::array<bool, 128> members_{};
  bool repeats_ = false;
};

class Regex {
 public:
  explicit Regex(std::string text) : text_(std::move(text)) {
    const Lender<RE2>::Loan compiled = borrow();
    if (!compiled->ok()) throw InvalidArgument("{:?} is not an RE2 pattern: {}", text_, compiled->error());
  }

  const std::string& text() const { return text_; }
  /// Every match takes a lock in its automaton, so threads that share one are slower than a single thread.
  Lender<RE2>::Loan borrow() { return copies_.borrow(text_, RE2::Quiet); }
  /// Finding it out takes as long as rewriting a few dozen sentences, so it waits until there have been that many.
  const SimplePattern* simple_form(int64_t bytes_to_come) {
    constexpr int64_t enough_bytes = 2048;
    const std::scoped_lock lock(mutex_);
    if (bytes_seen_ < enough_bytes && (bytes_seen_ += bytes_to_come) >= enough_bytes) {
      simple_ = SimplePattern::of(*borrow());
    }
    return simple_ ? &*simple_ : nullptr;
  }

 private:
  std::string text_;
  Lender<RE2> copies_;
  std::mutex mutex_;
  int64_t bytes_seen_ = 0;
  std::optional<SimplePattern> simple_;
};

/// Keeps the last pattern compiled, since one that is an input seldom changes.
class Pattern {
 public:
  explicit Pattern(const Attrs& attrs) {
    if (attrs.find("pattern")) last_ = std::make_shared<Regex>(attrs.get<std::string>("pattern"));
  }

  std::shared_ptr<Regex> get(const KernelContext& c) {
    if (c.input_count() == 1) return last_;
    const std::string& text = c.input(1).item<std::string>();
    const std::scoped_lock lock(mutex_);
    if (!last_ || last_->text() != text) last_ = std::make_shared<Regex>(text);
    return last_;
  }

 private:
  std::mutex mutex_;
  std::shared_ptr<Regex> last_;
};

void regex_rule(ShapeContext& c) {
  for (int i = 1; i < c.input_count(); ++i) c.with_rank(i, 0, i == 1 ? "pattern" : "rewrite");
  keep_first_shape(c);
}

Kernel match_kernel(const Attrs& attrs) {
  return [pattern = std::make_shared<Pattern>(attrs)](KernelContext& c) {
    const std::shared_ptr<Regex> regex = pattern->get(c);
    const std::span<const std::string> texts = c.input(0).values<std::string>();
    const std::span<bool> matches = c.output(0).values<bool>();
    c.pool().for_ranges(std::ssize(texts), match_cost.typical(texts), [&](int64_t first, int64_t last) {
      const Lender<RE2>::Loan compiled = regex->borrow();
      for (int64_t i = first; i < last; ++i) matches[i] = RE2::FullMatch(texts[i], *compiled);
    });
  };
}

Kernel replace_kernel(const Attrs& attrs) {
  return [pattern = std::make_shared<Pattern>(attrs), fixed_rewrite = attrs.get_or<std::string>("rewrite", ""),
          everywhere = attrs.get<bool>("replace_global")](KernelContext& c) {
    const std::shared_ptr<Regex> regex = pattern->get(c);
    const std::string& rewrite = c.input_count() == 1 ? fixed_rewrite : c.input(2).item<std::string>();
    const std::span<const std::string> texts = c.input(0).values<std::string>();
    const std::span<std::string> results = c.output(0).values<std::string>();
    const int64_t bytes = TextCost{.each = 1, .per_byte = 1}.typical(texts) * std::ssize(texts);
    const SimplePattern* simple = rewrite.find('\\') == std::string::npos ? regex->simple_form(bytes) : nullptr;
    const TextCost cost = simple ? TextCost{.each = 100, .per_byte = 3} : match_cost;
    c.pool().for_ranges(std::ssize(texts), cost.typical(texts), [&](int64_t first, int64_t last) {
      const Lender<RE2>::Loan compiled = regex->borrow();
      std::string scratch;
      for (int64_t i = first; i < last; ++i) {
        if (simple && simple->serves(texts[i])) {
          simple->replace(texts[i], rewrite, everywhere, scratch, results[i]);
        } else if (everywhere) {
          RE2::GlobalReplace(&(results[i] = texts[i]), *compiled, rewrite);
        } else {
          RE2::Replace(&(results[i] = texts[i]), *compiled, rewrite);
        }
      }
    });
  };
}

}  // namespace

OpTable regex_ops() {
  return {string_op("RegexFullMatch", regex_rule, match_kernel),
          string_op("StaticRegexFullMatch", regex_rule, match_kernel),
          string_op("RegexReplace", regex_rule, replace_kernel),
          string_op("StaticRegexReplace", regex_rule, replace_kernel)};
}

}  // namespace runnel
