#include "runnel/graph/op_spec.h"
#include "runnel/ops/strings/printing.h"

namespace runnel {
namespace {

Kernel assert_kernel(const Attrs& attrs) {
  return [ends = attrs.get<int64_t>("summarize")](KernelContext& c) {
    const Tensor& condition = c.input(0);
    if (condition.rank() != 0) throw InvalidArgument("the condition must be a scalar, not {}", condition);
    if (condition.item<bool>()) return;
    std::string message = "assertion failed:";
    for (int i = 1; i < c.input_count(); ++i) {
      const Tensor& data = c.input(i);
      const bool is_text = data.dtype() == DType::string && data.rank() == 0;
      const std::string text = is_text ? data.item<std::string>() : summarize(data, ends);
      message += data.rank() == 0 ? " [" + text + "]" : " " + text;
    }
    throw InvalidArgument("{}", message);
  };
}

}  // namespace

OpTable assert_ops() {
  return {{.name = "Assert", .shape = [](ShapeContext&) {}, .kernel = assert_kernel}};
}

}  // namespace runnel
