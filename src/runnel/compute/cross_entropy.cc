#include <limits>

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

/// A loss is minus the logarithm of one element of the softmax, unless that is too small to keep its precision.
template <class T>
Step prepare_wide(const CrossEntropy& loss, const StepOptions& options) {
  const Step softmax = prepare(Softmax{dtype_of<T>, loss.rows, loss.classes, false}, options);
  const Step row_log_softmax = prepare(Softmax{dtype_of<T>, 1, loss.classes, true}, options);
  const Step row_softmax = prepare(Softmax{dtype_of<T>, 1, loss.classes, false}, options);
  const map::Loop log = map::find_loop(ScalarOp::log, dtype_of<T>);
  const auto finish_rows = [=](const StepArgs& args, int64_t begin, int64_t end) {
    T* const losses = static_cast<T*>(args.outputs[0]);
    const auto row_of = [&](int64_t row) { return static_cast<T*>(args.outputs[1]) + row * loss.classes; };
    for (int64_t row = begin; row < end; ++row) losses[row] = row_of(row)[label_of(loss, args.inputs[1], row)];
    log(losses + begin, losses + begin, nullptr, nullptr, end - begin, 0);
    for (int64_t row = begin; row < end; ++row) {
      T& at_label = row_of(row)[label_of(loss, args.inputs[1], row)];
      if (at_label < std::numeric_limits<T>::min()) {
        const void* const logits = static_cast<const T*>(args.inputs[0]) + row * loss.classes;
        void* const results = row_of(row);
        const StepArgs one_row{{&logits, 1}, {&results, 1}, nullptr, ThreadPool::serial()};
        row_log_softmax.run(one_row);
        losses[row] = at_label;
        row_softmax.run(one_row);
      }
      losses[row] = 0 - losses[row];
      at_label -= 1;
    }
  };
  return {.run = [=](const StepArgs& args) {
    constexpr int64_t row_cycles = 16;
    check_labels(loss, args.inputs[1]);
    softmax.run({args.inputs.first(1), args.outputs.last(1), nullptr, args.pool});
    args.pool.for_ranges(loss.rows, row_cycles, [&](int64_t begin, int64_t end) { finish_rows(args, begin, end); });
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
