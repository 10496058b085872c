#include "runnel/base/memory.h"
#include "runnel/compute/map/loops.h"
#include "runnel/compute/step.h"
#include "runnel/tensor/dispatch.h"

namespace runnel {
namespace {

int64_t label_of(const CrossEntropy& loss, const void* labels, int64_t row) {
  return loss.label_dtype == DType::int64 ? static_cast<const int64_t*>(labels)[row]
                                          : static_cast<const int32_t*>(labels)[row];
}

void check_labels(const CrossEntropy& loss, const void* labels) {
  for (int64_t row = 0; row < loss.rows; ++row) {
    if (const int64_t label = label_of(loss, labels, row); label < 0 || label >= loss.classes) {
      throw InvalidArgument("label {} in row {} is not in [0, {}), the logits' classes", label, row, loss.classes);
    }
  }
}

template <class T>
Step prepare_wide(const CrossEntropy& loss, const StepOptions& options) {
  const Step log_softmax = prepare(Softmax{dtype_of<T>, loss.rows, loss.classes, true}, options);
  const Step softmax = prepare(Softmax{dtype_of<T>, loss.rows, loss.classes, false}, options);
  return {.run = [=](const StepArgs& args) {
    check_labels(loss, args.inputs[1]);
    const auto at_label = [&](int64_t row) -> T& {
      return static_cast<T*>(args.outputs[1])[row * loss.classes + label_of(loss, args.inputs[1], row)];
    };
    const StepArgs into_gradient{args.inputs.first(1), args.outputs.last(1), nullptr, args.pool};
    log_softmax.run(into_gradient);
    for (int64_t row = 0; row < loss.rows; ++row) static_cast<T*>(args.outputs[0])[row] = 0 - at_label(row);
    softmax.run(into_gradient);
    for (int64_t row = 0; row < loss.rows; ++row) at_label(row) -= 1;
  }};
}

/// Sixteen bits are too few for a loss, so it is computed in float32.
Step prepare_narrow(const CrossEntropy& loss, const StepOptions& options) {
  const Step wide = prepare_wide<float>(loss, options);
  const map::Loop widen = map::find_cast(loss.dtype, DType::float32);
  const map::Loop round = map::find_cast(DType::float32, loss.dtype);
  const int64_t count = loss.rows * loss.classes;
  const size_t bytes = round_up(count * sizeof(float), cache_line_bytes);
  const auto run = [=](const StepArgs& args) {
    const std::array<const void*, 2> inputs{args.scratch, args.inputs[1]};
    const std::array<void*, 2> outputs{args.scratch + 2 * bytes, args.scratch + bytes};
    widen(args.scratch, args.inputs[0], nullptr, nullptr, count, 0);
    wide.run({inputs, outputs, nullptr, args.pool});
    round(args.outputs[0], outputs[0], nullptr, nullptr, loss.rows, 0);
    round(args.outputs[1], outputs[1], nullptr, nullptr, count, 0);
  };
  return {.run = run, .scratch_bytes = 2 * bytes + loss.rows * sizeof(float)};
}

}  // namespace

Step prepare(const CrossEntropy& loss, const StepOptions& options) {
  if (!floats.contains(loss.dtype)) throw_unsupported(loss.dtype, floats);
  if (loss.rows == 0) return {.run = [](const StepArgs&) {}};
  if (loss.dtype == DType::float64) return prepare_wide<double>(loss, options);
  return loss.dtype == DType::float32 ? prepare_wide<float>(loss, options) : prepare_narrow(loss, options);
}

Step prepare_label_check(const CrossEntropy& loss) {
  return {.run = [loss](const StepArgs& args) { check_labels(loss, args.inputs[0]); }};
}

}  // namespace runnel
