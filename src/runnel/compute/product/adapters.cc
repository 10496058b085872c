#include "runnel/compute/product/adapters.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "runnel/base/memory.h"
#include "runnel/compute/expr_math.h"

namespace runnel {
namespace {

using Inputs = SmallVector<const void*, 6>;

/// A cast between one of a step's arrays and its copy at `offset` in the scratch memory.
struct Conversion {
  Step cast;
  size_t offset;

  void run(const void* from, void* to, const StepArgs& args) const {
    cast.run({.inputs = {&from, 1}, .outputs = {&to, 1}, .scratch = args.scratch, .pool = args.pool});
  }
};

Step prepare_cast(DType from, DType to, int64_t size, const StepOptions& options) {
  const Shape shape{size};
  return prepare(Map{.shape = shape, .inputs = {{from, {.strides = {1}}}}, .outputs = {cast(Expr::input(0, from), to)}},
                 options);
}

}  // namespace

Step idle_step() {
  return {.run = [](const StepArgs&) {}};
}

Step through_type(DType type, DType wide_type, Step wide, std::initializer_list<int64_t> input_sizes,
                  int64_t output_size, const StepOptions& options) {
  std::vector<Conversion> conversions;
  size_t copy_bytes = 0;
  size_t shared_bytes = wide.scratch_bytes;
  const auto add_conversion = [&](DType from, DType to, int64_t size) {
    conversions.push_back({prepare_cast(from, to, size, options), copy_bytes});
    copy_bytes += round_up(size * size_of(wide_type), cache_line_bytes);
    shared_bytes = std::max(shared_bytes, conversions.back().cast.scratch_bytes);
  };
  for (const int64_t size : input_sizes) add_conversion(type, wide_type, size);
  add_conversion(wide_type, type, output_size);
  shared_bytes = round_up(shared_bytes, cache_line_bytes);

  auto run = [conversions = std::move(conversions), run_wide = std::move(wide.run),
              shared_bytes](const StepArgs& args) {
    std::byte* copies = args.scratch + shared_bytes;
    Inputs inputs;
    for (size_t i = 0; i + 1 < conversions.size(); ++i) {
      conversions[i].run(args.inputs[i], copies + conversions[i].offset, args);
      inputs.push_back(copies + conversions[i].offset);
    }
    void* output = copies + conversions.back().offset;
    run_wide({.inputs = inputs, .outputs = {&output, 1}, .scratch = args.scratch, .pool = args.pool});
    conversions.back().run(output, args.outputs[0], args);
  };
  return {.run = std::move(run), .scratch_bytes = shared_bytes + copy_bytes};
}

Step with_packing_as_needed(Step packed, const StepOptions& options) {
  if (options.steady_weights) return packed;
  const size_t offset = round_up(packed.scratch_bytes, cache_line_bytes);
  const size_t scratch_bytes = offset + packed.packing->bytes;
  auto run = [packed = std::move(packed), offset](const StepArgs& args) {
    Inputs inputs(args.inputs);
    packed.packing->pack(inputs[1], args.scratch + offset, args.pool);
    if (packed.packing->needs_original) inputs.push_back(inputs[1]);
    inputs[1] = args.scratch + offset;
    packed.run({.inputs = inputs, .outputs = args.outputs, .scratch = args.scratch, .pool = args.pool});
  };
  return {.run = std::move(run), .scratch_bytes = scratch_bytes};
}

void check_epilogue(const Epilogue& epilogue, DType dtype) {
  const bool is_used = epilogue.scale || epilogue.bias || epilogue.residual || epilogue.gate ||
                       epilogue.activation != Epilogue::Activation::none;
  if (is_used && dtype != DType::float32) throw Unimplemented("only float32 products have an epilogue, not {}.", dtype);
}

}  // namespace runnel
