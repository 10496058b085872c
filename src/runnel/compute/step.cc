#include "runnel/compute/step.h"

#include "runnel/base/memory.h"

namespace runnel {

Step prepare_primitive(const Primitive& primitive, const StepOptions& options) {
  return std::visit([&](const auto& work) { return prepare(work, options); }, primitive);
}

void run_primitive(const Primitive& primitive, std::initializer_list<const void*> inputs,
                   std::initializer_list<void*> outputs, ThreadPool& pool) {
  const Step step = prepare_primitive(primitive, {.threads = pool.threads()});
  ScratchBuffer scratch;
  step.run({.inputs = inputs, .outputs = outputs, .scratch = scratch.reserve(step.scratch_bytes), .pool = pool});
}

}  // namespace runnel
