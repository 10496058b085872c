#include "runnel/data/text.h"

#include "runnel/graph/sources.h"

namespace runnel::data {
namespace {

SparseOperand<std::string> split(std::string_view op, const AnyOperand& texts, std::string_view at, Attrs attrs) {
  const auto parts = apply_op(op, {texts, constant(texts.scope(), at)}, std::move(attrs)).outputs;
  return {parts[0].as<int64_t>(), parts[1].as<std::string>(), parts[2].as<int64_t>()};
}

}  // namespace

SparseOperand<std::string> split_words(const Operand<std::string>& texts, std::string_view delimiters,
                                       bool skip_empty) {
  return split("StringSplit", texts, delimiters, {{"skip_empty", skip_empty}});
}

SparseOperand<std::string> split_at(const Operand<std::string>& texts, std::string_view separator, int64_t max_splits) {
  return split("StringSplitV2", texts, separator, {{"maxsplit", max_splits}});
}

}  // namespace runnel::data
