#include "runnel/graph/build_only.h"

#include "runnel/base/text.h"

namespace runnel {

std::string_view why_build_only(const Op& op) {
  if (!op.signature.build_only) return {};
  if (op.signature.group != "tpu") return "calls Python";
  return op.name().find("Xla") == std::string::npos ? "needs a TPU" : "needs XLA";
}

std::string describe_missing_ops(std::span<const std::string> names) {
  std::string text = comma_list(names) + ".";
  for (const std::string& name : names) {
    const std::string_view cause = why_build_only(op_named(name));
    if (!cause.empty()) text += fmt::format(" {} {}.", name, cause);
  }
  return text;
}

}  // namespace runnel
