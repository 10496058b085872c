#include "runnel/compute/product/adapters.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "runnel/base/memory.h"
#include "runnel/compute/expr_math.h"

namespace runnel {
namespace {

using Inputs = SmallVector<const void*, 6>;

void convert(const Step& conversion, const void* from, void* to, std::byte* scratch, ThreadPool& pool) {
  conversion.run({.inputs = {&from, 1}, .outputs = {&to, 1}, .scratch = scratch, .pool = pool});
}

/// Makes room for the copy after the memory that the two steps take turns with, and gives its offset.
size_t add_room(Step& step, const Conversion& conversion) {
  const size_t offset = round_up(std::max(step.scratch_bytes, conversion.step.scratch_bytes), cache_line_bytes);
  step.scratch_bytes = offset + conversion.copy_bytes;
  return offset;
}

void convert_before(Packing& packing, Conversion conversion, std::string_view name) {
  packing.name += fmt::format(" of {}", name);
  packing.pack = [conversion = std::move(conversion), pack = std::move(packing.pack)](const void* weights, void* packed,
                                                                                      ThreadPool& pool) {
    ScratchBuffer copy;
    ScratchBuffer scratch;
    std::byte* const converted = copy.reserve(conversion.copy_bytes);
    convert(conversion.step, weights, converted, scratch.reserve(conversion.step.scratch_bytes), pool);
    pack(converted, packed, pool);
  };
}

}  // namespace

Step idle_step() {
  return {.run = [](const StepArgs&) {}};
}

Conversion cast_conversion(DType from, DType to, int64_t size, DType copy_type, const StepOptions& options) {
  const Map map{.shape = {size}, .inputs = {{from, {.strides = {1}}}}, .outputs = {cast(Expr::input(0, from), to)}};
  return {prepare(map, options), size * size_of(copy_type)};
}

Step with_converted_input(Step step, int input, Conversion conversion, std::string_view name) {
  if (input == 1 && step.packing) {
    convert_before(*step.packing, std::move(conversion), name);
    return step;
  }
  const size_t offset = add_room(step, conversion);
  step.run = [input, offset, first = std::move(conversion.step), run = std::move(step.run)](const StepArgs& args) {
    Inputs inputs(args.inputs);
    convert(first, inputs[input], args.scratch + offset, args.scratch, args.pool);
    inputs[input] = args.scratch + offset;
    run({.inputs = inputs, .outputs = args.outputs, .scratch = args.scratch, .pool = args.pool});
  };
  return step;
}

Step with_converted_output(Step step, Conversion conversion) {
  const size_t offset = add_room(step, conversion);
  step.run = [offset, last = std::move(conversion.step), run = std::move(step.run)](const StepArgs& args) {
    void* const copy = args.scratch + offset;
    run({.inputs = args.inputs, .outputs = {&copy, 1}, .scratch = args.scratch, .pool = args.pool});
    convert(last, copy, args.outputs[0], args.scratch, args.pool);
  };
  return step;
}

Step through_type(DType type, DType wide_type, Step wide, std::initializer_list<int64_t> input_sizes,
                  int64_t output_size, const StepOptions& options) {
  const std::string name = wide.packing ? fmt::format("{} as {}", type, wide_type) : "";
  for (int input = 0; const int64_t size : input_sizes) {
    wide = with_converted_input(std::move(wide), input++, cast_conversion(type, wide_type, size, wide_type, options),
                                name);
  }
  return with_converted_output(std::move(wide), cast_conversion(wide_type, type, output_size, wide_type, options));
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

bool is_used(const Epilogue& epilogue) {
  return epilogue.scale || epilogue.bias || epilogue.residual || epilogue.gate ||
         epilogue.activation != Epilogue::Activation::none;
}

void check_epilogue(const Epilogue& epilogue, DType dtype) {
  if (!is_used(epilogue) || dtype == DType::float32) return;
  throw Unimplemented("only float32 products have an epilogue, not {}.", dtype);
}

}  // namespace runnel
