#include "runnel/compiler/counter_step.h"

#include <algorithm>

#include "runnel/graph/op_spec.h"

namespace runnel {
namespace {

void step_rule(ShapeContext& c) {
  c.with_rank(0, 0, "start");
  c.with_rank(1, 0, "limit");
  c.with_rank(2, 0, "delta");
  c.set_output(0, {});
  c.set_output(1, {});
}

void step_kernel(KernelContext& c) {
  const int64_t index = c.input(0).as_index();
  const int64_t limit = c.input(1).as_index();
  const int64_t delta = c.input(2).as_index();
  if (index != limit && (limit - index) * delta <= 0) {
    throw InvalidArgument("steps of {} never lead from {} to {}", delta, index, limit);
  }
  // Stopping at the limit keeps the last step from overflowing.
  const int64_t next = std::clamp(index + delta, std::min(index, limit), std::max(index, limit));
  c.output(0).values<bool>()[0] = index != limit;
  c.output(1).values<int32_t>()[0] = static_cast<int32_t>(next);
}

}  // namespace

const Op& counter_step_op() {
  static const OpSpec spec{.name = "For", .shape = step_rule, .kernel = plain_kernel(step_kernel)};
  const auto integer = [](const char* name) { return ArgDef{.name = name, .dtype = DType::int32}; };
  static const Op op{{.name = "For",
                      .inputs = {integer("index"), integer("limit"), integer("delta")},
                      .outputs = {{.name = "goes_on", .dtype = DType::boolean}, integer("next")}},
                     spec};
  return op;
}

}  // namespace runnel
