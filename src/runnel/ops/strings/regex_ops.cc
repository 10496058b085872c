// Matching and rewriting with RE2. A pattern is an attribute in the Static ops, and an input in the others.

#include <re2/re2.h>

#include <memory>
#include <mutex>

#include "runnel/ops/strings/string_maps.h"

namespace runnel {
namespace {

constexpr int64_t match_cycles = 1000;

/// Keeps the last pattern compiled, since one that is an input seldom changes.
class Pattern {
 public:
  explicit Pattern(const Attrs& attrs) {
    if (attrs.find("pattern")) last_ = compile(attrs.get<std::string>("pattern"));
  }

  std::shared_ptr<const RE2> get(const KernelContext& c) {
    if (c.input_count() == 1) return last_;
    const std::string& text = c.input(1).item<std::string>();
    const std::scoped_lock lock(mutex_);
    if (!last_ || last_->pattern() != text) last_ = compile(text);
    return last_;
  }

 private:
  static std::shared_ptr<const RE2> compile(const std::string& text) {
    auto compiled = std::make_shared<const RE2>(text, RE2::Quiet);
    if (!compiled->ok()) throw InvalidArgument("{:?} is not an RE2 pattern: {}", text, compiled->error());
    return compiled;
  }

  std::mutex mutex_;
  std::shared_ptr<const RE2> last_;
};

void regex_rule(ShapeContext& c) {
  for (int i = 1; i < c.input_count(); ++i) c.with_rank(i, 0, i == 1 ? "pattern" : "rewrite");
  keep_first_shape(c);
}

Kernel match_kernel(const Attrs& attrs) {
  return [pattern = std::make_shared<Pattern>(attrs)](KernelContext& c) {
    const std::shared_ptr<const RE2> regex = pattern->get(c);
    map_strings<bool>(c, match_cycles, [&](const std::string& text) { return RE2::FullMatch(text, *regex); });
  };
}

Kernel replace_kernel(const Attrs& attrs) {
  return [pattern = std::make_shared<Pattern>(attrs), fixed_rewrite = attrs.get_or<std::string>("rewrite", ""),
          everywhere = attrs.get<bool>("replace_global")](KernelContext& c) {
    const std::shared_ptr<const RE2> regex = pattern->get(c);
    const std::string& rewrite = c.input_count() == 1 ? fixed_rewrite : c.input(2).item<std::string>();
    map_strings<std::string>(c, match_cycles, [&](std::string text) {
      if (everywhere) {
        RE2::GlobalReplace(&text, *regex, rewrite);
      } else {
        RE2::Replace(&text, *regex, rewrite);
      }
      return text;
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
