// Mixed precision. Variables, sums and everything else between the products stay float32, and the casts fuse into the
// maps beside them, so what only passes from one product to the next is stored narrow.

#include <map>

#include "runnel/compiler/offload.h"
#include "runnel/compiler/rewriting.h"
#include "runnel/compute/expr_math.h"
#include "runnel/compute/strided_copy.h"

namespace runnel {
namespace {

/// Null unless the task is a product.
DType* product_type(Task& task) {
  if (MatMul* product = task.as<MatMul>()) return &product->dtype;
  Conv* conv = task.as<Conv>();
  return conv ? &conv->dtype : nullptr;
}

Task cast_task(const Trace& trace, const Instruction* origin, ArrayId from, ArrayId to) {
  const Array& source = trace.arrays[from];
  return {.origin = origin,
          .primitive = Map{.shape = source.shape,
                           .inputs = {{source.dtype, dense_layout(source.shape)}},
                           .outputs = {cast(Expr::input(0, source.dtype), trace.arrays[to].dtype)}},
          .inputs = {from},
          .outputs = {to}};
}

}  // namespace

void narrow_products(Trace& trace, DType precision) {
  if (precision == DType::float32) return;
  const auto add_narrow = [&](ArrayId wide) {
    return trace.add_array({Array::Source::computed, precision, trace.arrays[wide].shape});
  };
  std::map<ArrayId, ArrayId> narrowed;
  for (Task& task : std::exchange(trace.tasks, {})) {
    DType* dtype = product_type(task);
    if (!dtype || *dtype != DType::float32 || task.inputs.size() > 2 || task.is_steady || task.origin->asks_for_cpu) {
      trace.tasks.push_back(std::move(task));
      continue;
    }
    *dtype = precision;
    for (ArrayId& input : task.inputs) {
      if (!narrowed.contains(input)) {
        Task& narrowing =
            trace.tasks.emplace_back(cast_task(trace, task.origin, input, narrowed[input] = add_narrow(input)));
        trace.mark_if_steady(narrowing);
        if (narrowing.is_steady) narrowing.recipe = fmt::format("narrow to {}", precision);
      }
      input = narrowed[input];
    }
    const ArrayId wide = task.outputs[0];
    task.outputs[0] = add_narrow(wide);
    Task widening = cast_task(trace, task.origin, task.outputs[0], wide);
    trace.tasks.push_back(std::move(task));
    trace.tasks.push_back(std::move(widening));
  }
}

}  // namespace runnel
