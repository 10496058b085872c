// Matching and rewriting with RE2. A pattern is an attribute in the Static ops, and an input in the others.

#include <re2/re2.h>

#include <memory>
#include <mutex>

#include "runnel/base/lender.h"
#include "runnel/ops/strings/string_maps.h"

namespace runnel {
namespace {

constexpr TextCost match_cost{.each = 200, .per_byte = 20};

class Regex {
 public:
  explicit Regex(std::string text) : text_(std::move(text)) {
    const Lender<RE2>::Loan compiled = borrow();
    if (!compiled->ok()) throw InvalidArgument("{:?} is not an RE2 pattern: {}", text_, compiled->error());
  }

  const std::string& text() const { return text_; }
  /// Every match takes a lock in its automaton, so threads that share one are slower than a single thread.
  Lender<RE2>::Loan borrow() { return copies_.borrow(text_, RE2::Quiet); }

 private:
  std::string text_;
  Lender<RE2> copies_;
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
    const std::span<std::string> results = output_to_overwrite(c);
    c.pool().for_ranges(std::ssize(texts), match_cost.typical(texts), [&](int64_t first, int64_t last) {
      const Lender<RE2>::Loan compiled = regex->borrow();
      for (int64_t i = first; i < last; ++i) {
        assign_text(results[i], texts[i]);
        if (everywhere) {
          RE2::GlobalReplace(&results[i], *compiled, rewrite);
        } else {
          RE2::Replace(&results[i], *compiled, rewrite);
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
