#include <algorithm>

#include "runnel/cli/commands.h"
#include "runnel/graph/op_spec.h"

namespace runnel::cli {
namespace {

/// An op through which no gradient flows does not count.
bool has_gradient(const Op& op) {
  const auto* function = op.spec.gradient.target<void (*)(GradientContext&)>();
  return op.spec.gradient && !(function && *function == no_gradient);
}

}  // namespace

void list_ops(bool as_tsv) {
  size_t width = 0;
  for (int index = 0; index < op_count(); ++index) width = std::max(width, op_at(index).name().size());
  const auto print_row = [&](std::string_view op, std::string_view kernel, std::string_view gradient) {
    if (as_tsv) return fmt::print("{}\t{}\t{}\n", op, kernel, gradient);
    fmt::print("{:<{}}  {:<6}  {}\n", op, width, kernel, gradient);
  };

  print_row("op", "kernel", "gradient");
  int kernels = 0;
  int gradients = 0;
  for (int index = 0; index < op_count(); ++index) {
    const Op& op = op_at(index);
    kernels += has_kernel(op);
    gradients += has_gradient(op);
    print_row(op.name(), has_kernel(op) ? "yes" : "no", has_gradient(op) ? "yes" : "no");
  }
  if (!as_tsv) fmt::print("\n{} ops: {} with a kernel, {} with a gradient\n", op_count(), kernels, gradients);
}

}  // namespace runnel::cli
