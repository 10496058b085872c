#include <algorithm>

#include "runnel/autodiff/op_gradients.h"
#include "runnel/cli/commands.h"
#include "runnel/graph/build_only.h"
#include "runnel/graph/op_spec.h"

namespace runnel::cli {

namespace {

const char* describe_gradient(const Op& op) {
  if (stops_gradient(op)) return "none";
  return has_gradient(op) ? "yes" : "no";
}

}  // namespace

void list_ops(bool as_tsv) {
  size_t width = 0;
  for (int index = 0; index < op_count(); ++index) width = std::max(width, op_at(index).name().size());
  const auto print_row = [&](std::string_view op, std::string_view kernel, std::string_view gradient,
                             std::string_view note = {}) {
    if (as_tsv) return fmt::print("{}\t{}\t{}\n", op, kernel, gradient);
    if (note.empty()) return fmt::print("{:<{}}  {:<6}  {}\n", op, width, kernel, gradient);
    fmt::print("{:<{}}  {:<6}  {:<8}  {}\n", op, width, kernel, gradient, note);
  };

  print_row("op", "kernel", "gradient");
  int kernels = 0;
  int gradients = 0;
  for (int index = 0; index < op_count(); ++index) {
    const Op& op = op_at(index);
    kernels += has_kernel(op);
    gradients += has_gradient(op);
    print_row(op.name(), has_kernel(op) ? "yes" : "no", describe_gradient(op), why_build_only(op));
  }
  if (!as_tsv) fmt::print("\n{} ops: {} with a kernel, {} with a gradient\n", op_count(), kernels, gradients);
}

}  // namespace runnel::cli
